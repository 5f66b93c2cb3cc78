"""A small game written out in full, so that values and best responses are exact.

A policy is a *strategy*: its probabilities, [situation, action]. Its *plan* gives, for every move,
the product of its own probabilities on the way there and of the move itself. A payoff is linear in
each side's plan, so the plan of a mixture is the mixture of the plans. That is not so for
strategies: a policy that never reaches a situation must have no say there.

The sums here take NumPy's arrays, for reports in 64 bits, or JAX's, inside a compiled program.
"""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from popmarl.core.experience import PyTree

Numbers: TypeAlias = Any  # an array of either kind


@dataclass(frozen=True, eq=False)
class Decisions:
    """One side's part of the tree: [situation], each after those that lead to it.

    Move 0 is the start of the game. The others are the legal actions of each situation in turn.
    """

    names: Sequence[str]  # of all that the player knows
    states: PyTree  # one of those that the player can't tell apart
    after: np.ndarray  # the player's own move that led here
    legal: np.ndarray  # [situation, action] bool

    @functools.cached_property
    def moves(self) -> np.ndarray:
        """Each legal action's number, and 0 for the others: [situation, action]."""
        return np.asarray(self.legal * self.legal.cumsum().reshape(self.legal.shape), np.int32)

    @functools.cached_property
    def made_in(self) -> np.ndarray:
        """The situation of each move, and −1 for the start."""
        return np.append(-1, np.nonzero(self.legal)[0]).astype(np.int32)

    @functools.cached_property
    def levels(self) -> list[np.ndarray]:
        """The situations of the side's first decision, those of its second, and so on."""
        levels, last = [], np.array([-1])
        while len(last := np.flatnonzero(np.isin(self.made_in[self.after], last))):
            levels.append(last)
        return levels

    def plan(self, strategies: Numbers) -> Numbers:
        """[..., move]."""
        xp = strategies.__array_namespace__()
        start = xp.ones((*strategies.shape[:-2], 1), strategies.dtype)
        plan = chances = xp.concatenate([start, strategies[..., *np.nonzero(self.legal)]], axis=-1)
        for _ in self.levels[1:]:  # each pass looks one move further back
            plan = chances * plan[..., np.append(0, self.after[self.made_in[1:]])]
        return plan

    def mixed(self, strategies: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The one strategy that plays like drawing one of `strategies`, [policy], per episode."""
        say = weights[:, None] * self.plan(strategies)[:, self.after]
        say = np.where(say.sum(0) > 0, say, weights[:, None])  # where nobody goes, any will do
        return np.asarray(np.einsum("ps,psa->sa", say / say.sum(0), strategies))

    def best_value(self, earnings: Numbers) -> Numbers:
        """The most that a plan can earn, given what each move earns, [move], if it is the last."""
        xp, value = earnings.__array_namespace__(), earnings
        for level in reversed(self.levels):
            best = xp.where(self.legal[level], value[self.moves[level]], -np.inf).max(-1)
            value = value + _sums(self.after[level], best, len(value))
        return value[0]


@dataclass
class Situations:
    """Gathers a side's `Decisions`, as a walk through the game comes upon them."""

    actions: int
    _first_moves: dict[Hashable, int] = field(default_factory=dict)
    _found: list[tuple[str, PyTree, int, Sequence[int]]] = field(default_factory=list)
    _moves: int = 1

    def enter(self, name: str, state: PyTree, after: int, legal: Sequence[int]) -> int:
        """The number of the situation's first move. A player never forgets its own moves."""
        if (name, after) not in self._first_moves:
            self._first_moves[name, after] = self._moves
            self._found.append((name, state, after, legal))
            self._moves += len(legal)
        return self._first_moves[name, after]

    def decisions(self) -> Decisions:
        names, states, after, actions = zip(*self._found, strict=True)
        legal = np.zeros((len(names), self.actions), bool)
        legal[np.arange(len(names)).repeat(list(map(len, actions))), np.concatenate(actions)] = True
        stacked = jax.tree.map(lambda *x: np.array(x), *states)
        return Decisions(names, stacked, np.array(after, np.int32), legal)


class Endings(NamedTuple):
    """Every way in which the game can end: [ending]."""

    moves: np.ndarray  # [ending, team] each side's last
    returns: np.ndarray  # [ending, team]
    outcomes: np.ndarray  # as `envs/outcomes.py` describes them
    chance: np.ndarray  # of the deal, and of all other luck on the way


@dataclass(frozen=True, eq=False)
class GameTree:
    """Every side's decisions, and the endings that they lead to."""

    sides: tuple[Decisions, ...]
    endings: Endings

    def reach(self, plans: Sequence[Numbers], without: Sequence[int] = ()) -> Numbers:
        """Each ending's probability under each side's plan, leaving out those `without`."""
        found = self.endings.chance
        for side, plan in enumerate(plans):
            found = found if side in without else found * plan[self.endings.moves[:, side]]
        return found

    def earnings(self, side: int, plans: Sequence[Numbers]) -> Numbers:
        """What each of a side's moves earns against the others' plans, if it is its last."""
        earned = self.reach(plans, [side]) * self.endings.returns[:, side]
        return _sums(self.endings.moves[:, side], earned, len(plans[side]))

    def gain(self, plans: Sequence[Numbers]) -> Numbers:
        """What the sides would gain in all, if each alone switched to its best response."""
        earned = [self.earnings(side, plans) for side in range(len(plans))]
        by_side = zip(self.sides, earned, plans, strict=True)
        return sum(side.best_value(own) - own @ plan for side, own, plan in by_side)

    def values(self, *strategies: np.ndarray) -> np.ndarray:
        """Each side's mean return: [team]."""
        return np.asarray(self.reach(self._plans(strategies)) @ self.endings.returns)

    def best_values(self, *strategies: np.ndarray) -> np.ndarray:
        """What each side would earn, if it alone switched to its best response: [team]."""
        plans = self._plans(strategies)
        return np.array([x.best_value(self.earnings(n, plans)) for n, x in enumerate(self.sides)])

    def nash_conv(self, *strategies: np.ndarray) -> float:
        return max(float(self.gain(self._plans(strategies))), 0.0)  # but for rounding

    def _plans(self, strategies: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(map(Decisions.plan, self.sides, strategies))


def _sums(places: np.ndarray, values: Numbers, size: int) -> Numbers:
    """The sum of the values at each place."""
    if isinstance(values, np.ndarray):
        return np.bincount(places, values, size)
    return jnp.zeros(size, values.dtype).at[places].add(values)
