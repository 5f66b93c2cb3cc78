"""Small control problems, as Gymnasium defines them, for quick checks of learners."""
