"""Hide-and-seek in continuous physics. `docs/physics.md` gives the rules."""
