"""The controls of a game without keys of its own: a person types a move's name, and Enter."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import jax
import numpy as np
from rich.text import Text

from popmarl.arrays.trees import by_name
from popmarl.core.experience import Observation, PyTree
from popmarl.core.hooks import implements
from popmarl.envs.protocol import Env

ENTER, QUIT, _ERASE = ("\n", "\r"), ("q", "Q"), ("\x7f", "\b")
_PICTURE_AXES = 3


@dataclass
class TypedMoves:
    """For a team's first agent. The legal moves are those of the state that was last sketched."""

    env: Env
    team: str
    _legal: Mapping[str, int] = field(default_factory=dict)
    _typed: str = ""
    _refused: str = ""
    _state: PyTree = None
    _board: str = ""

    def sketch(self, state: PyTree) -> Text:
        if state is not self._state:
            seen: Observation = jax.device_get(self.env.observe(state)[self.team])
            legal = np.flatnonzero(seen.legal[0]).tolist() if seen.legal is not None else []
            self._legal = {self.env.move_name(state, x): x for x in legal if seen.active[0]}
            self._state, self._board = state, self._text(state, seen)
        return Text(f"\n{self._board}\n")

    def help(self) -> str:
        fault = f"{self._refused} is not a legal move. " * bool(self._refused)
        names = " ".join(sorted(self._legal, key=lambda name: (len(name), name)))
        return f"{fault}Type a move, and Enter: {self._typed}_\nLegal moves: {names}"

    def press(self, key: str) -> int | None:
        if key in _ERASE:
            self._typed = self._typed[:-1]
        elif key not in ENTER:
            self._typed += key * (len(key) == 1 and key.isprintable())
        else:
            typed, self._typed = self._typed.strip(), ""
            in_any_case = {name.lower(): action for name, action in self._legal.items()}
            action = self._legal.get(typed, in_any_case.get(typed.lower()))
            self._refused = typed * (action is None)
            return action
        return None

    def quits(self, key: str) -> bool:
        """A q quits at once, unless it may be part of a move's name. Then it needs Enter."""
        if self._typed:
            return key in ENTER and self._typed in QUIT
        return key in QUIT and not any(name.startswith(QUIT) for name in self._legal)

    def _text(self, state: PyTree, seen: Observation) -> str:
        may_know = seen.active[0] or self.env.perfect_information  # what the player on turn knows
        if may_know and implements(self.env, Env.board_text):
            return self.env.board_text(state)
        parts = by_name({"view": seen.view}).items()
        return "\n".join(f"{name}:\n{_numbers(x[0])}" for name, x in parts)


def _numbers(view: np.ndarray) -> str:
    """A picture's planes stand one below another."""
    view = np.moveaxis(view, -1, 0) if view.ndim == _PICTURE_AXES else view
    return np.array2string(view.astype(int) if view.dtype == bool else view, precision=2)
