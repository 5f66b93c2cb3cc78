"""Learners: the protocol, and one file per algorithm."""
