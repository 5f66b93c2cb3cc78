"""Curricula: which levels of a game a member trains on."""
