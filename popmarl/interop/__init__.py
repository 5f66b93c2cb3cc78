"""Our games in other libraries' trainers. `docs/other-trainers.md` is the manual."""
