"""A game in which some of one team's seats go to other players, as a further team."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.arrays.trees import take
from popmarl.core.experience import Observation, PyTree
from popmarl.envs.conformed import wrap_for_training
from popmarl.envs.protocol import Env, ScriptedPlayer, Step


def partners_name(env: Env) -> str:
    """What the further team is called, which no team of the game is."""
    name = "partners"
    while any(team.name == name for team in env.teams):
        name += "_"
    return name


class State(NamedTuple):
    game: PyTree
    seats: Array  # [agent]: those that the team keeps, and then the partners'


class WithPartners(Env):
    """The partners take so many `seats`: drawn for each episode, or if not `shuffled` the last."""

    def __init__(self, env: Env, team: str, seats: int, shuffled: bool = True) -> None:
        self._given, self._env, self._shuffled = env, wrap_for_training(env), shuffled
        self._whole = next(x for x in env.teams if x.name == team)
        self._kept = replace(self._whole, size=self._whole.size - seats)
        self._partners = replace(self._whole, name=partners_name(env), size=seats)
        self.teams = (*(self._kept if x.name == team else x for x in env.teams), self._partners)
        self.timing = self._env.timing

    def reset(self, key: Array) -> State:
        seats = jnp.arange(self._whole.size, dtype=jnp.int32)
        if self._shuffled:
            key, seat_key = jax.random.split(key)
            seats = jax.random.permutation(seat_key, seats)
        return State(self._env.reset(key), seats)

    def observe(self, state: State) -> dict[str, Observation]:
        return self._split(state, self._env.observe(state.game))

    def step(self, state: State, actions: Mapping[str, Array], key: Array) -> Step:
        by_team, name = dict(actions), self._whole.name
        both = jnp.concatenate([by_team[name], by_team.pop(self._partners.name)])
        by_team[name] = both[(state.seats[:, None] == jnp.arange(len(both))).argmax(0)]
        step = self._env.step(state.game, by_team, key)
        rewards = self._split(state, step.rewards)
        return step._replace(state=state._replace(game=step.state), rewards=rewards)

    def outcome(self, state: State) -> Any:
        """Of the game's own teams, as `outcomes.as_array` gives it."""
        return self._env.outcome(state.game)

    def statistics(self, state: State) -> dict[str, Array]:
        return self._env.statistics(state.game)

    def table_columns(self, state: State) -> dict[str, dict[str, Array]]:
        found, team = self._given.table_columns(state.game), self._whole
        own = {name: jnp.broadcast_to(x, team.size) for name, x in found.get(team.name, {}).items()}
        return self._split(state, found | {team.name: own})

    def scripted(self, state: State, key: Array) -> dict[str, Array]:
        return self._scripted(self._env.scripted, state, key)

    def scripted_players(self) -> Mapping[str, ScriptedPlayer]:
        scripts = self._given.scripted_players()
        return {name: functools.partial(self._scripted, x) for name, x in scripts.items()}

    def carry_over(self, ended: State, fresh: State) -> State:
        return fresh._replace(game=self._env.carry_over(ended.game, fresh.game))

    def shaping(self, before: State, after: State) -> dict[str, Array]:
        return self._split(after, self._env.shaping(before.game, after.game))

    def retired(self, state: State) -> dict[str, Array]:
        return self._split(state, self._env.retired(state.game))

    def _scripted(self, script: ScriptedPlayer, state: State, key: Array) -> dict[str, Array]:
        return self._split(state, jax.tree.map(jnp.asarray, dict(script(state.game, key))))

    def _split(self, state: State, by_team: Mapping[str, PyTree]) -> dict[str, PyTree]:
        """From values for the game's teams, [agent], to those for these."""
        name, (kept, given) = self._whole.name, jnp.split(state.seats, [self._kept.size])
        whole = by_team[name]
        return {**by_team, name: take(whole, kept), self._partners.name: take(whole, given)}
