"""Hide-and-seek on a grid. `docs/hide-and-seek.md` introduces it, and `rules.py` has the rules."""

from popmarl.envs.hide_and_seek.board import column_of, row_of
from popmarl.envs.hide_and_seek.courtyard import Courtyard
from popmarl.envs.hide_and_seek.quadrant import Quadrant
from popmarl.envs.hide_and_seek.rooms import Rooms
from popmarl.envs.hide_and_seek.state import HIDERS, SEEKERS, State

__all__ = ["HIDERS", "SEEKERS", "Courtyard", "Quadrant", "Rooms", "State", "column_of", "row_of"]
