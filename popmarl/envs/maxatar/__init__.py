"""MaxAtar: the five MinAtar games, exact to the frame. `docs/maxatar.md` describes them."""
