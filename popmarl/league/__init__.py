"""The league: the archive, the payoff table and matchmaking."""
