"""Games that are small enough to solve, and a walk through those that only deal cards."""

import abc
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from popmarl.arrays.trees import take
from popmarl.arrays.x64 import in_32_bits
from popmarl.core.experience import PyTree
from popmarl.envs.conformed import Conformed
from popmarl.envs.games.tree import Endings, GameTree, Situations
from popmarl.envs.protocol import Env
from popmarl.spaces.teams import width

_AT_ONCE = 4096  # positions, so that the rules are compiled for one size


class Solvable(Env):
    """Teams of one, with discrete actions, in a game that can be written out in full."""

    @property
    @abc.abstractmethod
    def tree(self) -> GameTree: ...


class Dealt(Solvable):
    """One that has no chance after the deal, and so is written out by following its own rules."""

    @abc.abstractmethod
    def deals(self) -> PyTree:
        """The equally likely states in which an episode starts: [deal]."""

    @abc.abstractmethod
    def information(self, state: PyTree) -> str:
        """A name for all that the player on turn knows."""

    @functools.cached_property
    @in_32_bits
    def tree(self) -> GameTree:
        game, names = Conformed(self), [team.name for team in self.teams]
        observe, outcome = map(_in_batches, (game.observe, game.outcome))
        advance = _in_batches(lambda x: game.step(x[0], x[1], jax.random.key(0)))
        sides = [Situations(width(team.actions)) for team in self.teams]

        states, found = jax.device_get(self.deals()), []
        count = len(jax.tree.leaves(states)[0])
        moves, earned = np.zeros((count, len(sides)), int), np.zeros((count, len(sides)))
        while len(moves):  # one step deeper, in all positions at once
            parents, actions, moves = self._choices(sides, states, observe(states), moves)
            by_team = dict(zip(names, actions.T[..., None], strict=True))
            step = advance((take(states, parents), by_team))
            earned = earned[parents] + np.hstack([step.rewards[name] for name in names])
            ends = Endings(moves, earned, outcome(step.state), np.full(len(moves), 1 / count))
            found.append(take(ends, step.terminated))
            states, moves, earned = take((step.state, moves, earned), ~step.terminated)
        endings = Endings(*map(np.concatenate, zip(*found, strict=True)))
        return GameTree(tuple(side.decisions() for side in sides), endings)

    def _choices(
        self, sides: Sequence[Situations], states: PyTree, seen: PyTree, last_moves: np.ndarray
    ) -> list[np.ndarray]:
        """For each way to go on: its position, and each side's action and last move."""
        found = []
        for place, lasts in enumerate(last_moves.tolist()):
            state, options = take(states, place), []
            for team, side, last in zip(self.teams, sides, lasts, strict=True):
                if seen[team.name].active[place, 0]:
                    legal = np.flatnonzero(seen[team.name].legal[place, 0]).tolist()
                    first = side.enter(self.information(state), state, last, legal)
                    options.append(list(zip(legal, itertools.count(first))))
                else:
                    options.append([(0, last)])
            found += [(place, *zip(*x, strict=True)) for x in itertools.product(*options)]
        return [np.array(column, np.int32) for column in zip(*found, strict=True)]


def _in_batches(rule: Any) -> Any:
    """A rule for one position, as one for any number of them in NumPy arrays."""
    compiled = jax.jit(jax.vmap(rule))

    def apply(positions: PyTree) -> PyTree:
        count = len(jax.tree.leaves(positions)[0])
        batches = np.resize(np.arange(count), (-(-count // _AT_ONCE), _AT_ONCE))
        results = jax.device_get([compiled(take(positions, batch)) for batch in batches])
        return jax.tree.map(lambda *x: np.concatenate(x)[:count], *results)

    return apply
