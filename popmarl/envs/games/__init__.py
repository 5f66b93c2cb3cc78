"""Small zero-sum games whose equilibria are known, and exact computations on them."""
