"""Environments: the protocol, the games, and the contract test."""
