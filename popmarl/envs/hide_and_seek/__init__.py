"""Hide-and-seek on a grid. `docs/hide-and-seek.md` gives the rules."""
