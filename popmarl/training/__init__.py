"""Playing, learning and evaluating, as pure functions."""
