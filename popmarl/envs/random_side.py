"""Games in which teams of the same size and spaces may change places."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.arrays.trees import select
from popmarl.core.experience import Observation, PyTree
from popmarl.envs.protocol import Env, ScriptedPlayer, Step
from popmarl.envs.timing import timing_of


@dataclass(frozen=True)
class _Seating(Env):
    """Passes each call on to the game. Each team sits as many seats further on as `_seats` says."""

    env: Env

    def __post_init__(self) -> None:
        """On the object, since a subclass with rules of its own inherits no promises."""
        timing = replace(timing_of(self.env), waits={})
        vars(self).update(teams=tuple(self.env.teams), timing=timing)

    def _seats(self, state: PyTree) -> tuple[PyTree, Array]:
        """The game's own state, and how far the teams have moved on."""
        raise NotImplementedError

    @property
    def _moving(self) -> list[str]:
        """The teams that change places."""
        return [team.name for team in self.teams]

    def observe(self, state: PyTree) -> dict[str, Observation]:
        return self._seated(state, self.env.observe(self._seats(state)[0]))

    def outcome(self, state: PyTree) -> Any:
        game, moved = self._seats(state)
        if isinstance(outcome := self.env.outcome(game), Mapping):
            return self._seated(state, outcome)
        if not jnp.ndim(outcome):  # the first of two teams'
            return jnp.asarray(jnp.where(moved == 1, 1 - outcome, outcome))
        names = [team.name for team in self.teams]
        by_team = self._seated(state, dict(zip(names, outcome, strict=True)))
        return jnp.stack([by_team[name] for name in names])

    def statistics(self, state: PyTree) -> dict[str, Array]:
        return dict(self.env.statistics(self._seats(state)[0]))

    def scripted(self, state: PyTree, key: Array) -> dict[str, Array]:
        return self._scripted(self.env.scripted, state, key)

    def scripted_players(self) -> Mapping[str, ScriptedPlayer]:
        scripts = self.env.scripted_players()
        return {name: functools.partial(self._scripted, x) for name, x in scripts.items()}

    def shaping(self, before: PyTree, after: PyTree) -> dict[str, Array]:
        return self._seated(after, self.env.shaping(self._seats(before)[0], self._seats(after)[0]))

    def retired(self, state: PyTree) -> dict[str, Array]:
        return self._seated(state, self.env.retired(self._seats(state)[0]))

    def _scripted(self, script: ScriptedPlayer, state: PyTree, key: Array) -> dict[str, Array]:
        return self._seated(state, script(self._seats(state)[0], key))

    def _step(self, state: PyTree, actions: Mapping[str, Array], key: Array) -> Step:
        step: Step = self.env.step(self._seats(state)[0], self._seated(state, actions, -1), key)
        return step._replace(rewards=self._seated(state, step.rewards))

    def _seated(
        self, state: PyTree, values: Mapping[str, PyTree], way: int = 1
    ) -> dict[str, PyTree]:
        """From values by seat to values by team, or the other `way`.

        They move by 1, 2 and 4 seats in turn, which takes fewer operations than every distance.
        """
        names, moved = self._moving, self._seats(state)[1]
        found = {name: values[name] for name in names}
        for bit in range((len(names) - 1).bit_length()):
            others = names[way << bit :] + names[: way << bit]
            shifted = {name: found[other] for name, other in zip(names, others, strict=True)}
            found = select((moved >> bit) % 2 == 1, shifted, found)
        return {**values, **found}


class State(NamedTuple):
    game: PyTree
    exchanged: Array  # how many seats on each team sits in this episode


@dataclass(frozen=True)
class RandomSide(_Seating):
    """A symmetric game. The teams change places at random, so one policy learns every seat."""

    def reset(self, key: Array) -> State:
        game_key, seat_key = jax.random.split(key)
        moved = jax.random.randint(seat_key, (), 0, len(self.teams), jnp.int32)
        return State(self.env.reset(game_key), moved)

    def step(self, state: State, actions: Mapping[str, Array], key: Array) -> Step:
        step = self._step(state, actions, key)
        return step._replace(state=state._replace(game=step.state))

    def carry_over(self, ended: State, fresh: State) -> State:
        return fresh._replace(game=self.env.carry_over(ended.game, fresh.game))

    def _seats(self, state: State) -> tuple[PyTree, Array]:
        return state


@dataclass(frozen=True)
class ShiftedSide(_Seating):
    """The first of some alike teams stands for any of them, so that one program trains them all."""

    alike: tuple[int, ...]  # by number
    place: Array  # among them, of the one that it stands for

    @property
    def _moving(self) -> list[str]:
        return [self.teams[team].name for team in self.alike]

    def reset(self, key: Array) -> PyTree:
        return self.env.reset(key)

    def step(self, state: PyTree, actions: Mapping[str, Array], key: Array) -> Step:
        return self._step(state, actions, key)

    def carry_over(self, ended: PyTree, fresh: PyTree) -> PyTree:
        return self.env.carry_over(ended, fresh)

    def _seats(self, state: PyTree) -> tuple[PyTree, Array]:
        return state, self.place
