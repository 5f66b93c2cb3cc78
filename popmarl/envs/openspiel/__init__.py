"""OpenSpiel's small games, written out as arrays so that they run inside a compiled program."""
