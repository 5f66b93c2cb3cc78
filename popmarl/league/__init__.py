"""The league: the archive, the payoff table, matchmaking, ratings and PBT."""
