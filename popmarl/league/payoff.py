"""The payoff table: how each of one team's slots has done against each of another's.

With two teams it is one square. With more it has a square *block* for each pair of them: the rows
are the slots of every side but the last, and the columns those of every side but the first.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

_PRIOR_GAMES = 1.0  # every pair starts as if it had drawn this many


class Payoff(NamedTuple):
    """Games, and the sum of their outcomes for the row's team: [own slot, rival slot]."""

    wins: Array
    games: Array

    @property
    def win_rate(self) -> Array:
        return (self.wins + _PRIOR_GAMES / 2) / (self.games + _PRIOR_GAMES)

    def plus(self, other: "Payoff") -> "Payoff":
        return Payoff(self.wins + other.wins, self.games + other.games)

    def turned(self) -> "Payoff":
        """The table with the other side on the rows."""
        return Payoff((self.games - self.wins).T, self.games.T)

    def block(self, side: int, other: int, slots: int) -> "Payoff":
        """Between two sides, with the first of them on the rows."""
        found = Payoff(*(x[_place(side, other, slots)] for x in self))
        return found if side < other else found.turned()

    def plus_block(self, side: int, other: int, games: "Payoff") -> "Payoff":
        """With games between two sides, which have the first of them on the rows."""
        games, slots = games if side < other else games.turned(), len(games.wins)
        rows, columns = ((x.start, len(self.wins) - x.stop) for x in _place(side, other, slots))
        return self.plus(Payoff(*(jnp.pad(x, (rows, columns)) for x in games)))


def against(outcome: Array, teams: int, side: int, other: int) -> Array:
    """One team's result against another, from outcomes as `envs/outcomes.py` describes them."""
    if teams == 2:
        return outcome if side == 0 else 1 - outcome
    return (1 + outcome[..., side] - outcome[..., other]) / 2


def empty_payoff(slots: int, teams: int = 2) -> Payoff:
    return Payoff(*(jnp.zeros(((teams - 1) * slots,) * 2, jnp.float32) for _ in Payoff._fields))


def decayed(payoff: Payoff, live: Array, decay: float) -> Payoff:
    """Discount the games of live members, [slot], who are no longer the players that they were."""
    live = jnp.tile(live, len(payoff.wins) // len(live))
    kept = jnp.where(live[:, None] | live, decay, 1.0)
    return Payoff(payoff.wins * kept, payoff.games * kept)


def forget(payoff: Payoff, side: int, slots: Array) -> Payoff:
    """Clear all that is known of the marked slots, [slot], of one side."""
    size, blocks = len(slots), len(payoff.wins) // len(slots)
    cleared = []
    if side < blocks:
        cleared.append(jnp.pad(slots, (side * size, (blocks - 1 - side) * size))[:, None])
    if side > 0:
        cleared.append(jnp.pad(slots, ((side - 1) * size, (blocks - side) * size)))
    return Payoff(*(jnp.where(cleared[0] | cleared[-1], 0.0, x) for x in payoff))


def _place(side: int, other: int, slots: int) -> tuple[slice, slice]:
    row, column = min(side, other), max(side, other) - 1
    return slice(row * slots, (row + 1) * slots), slice(column * slots, (column + 1) * slots)
