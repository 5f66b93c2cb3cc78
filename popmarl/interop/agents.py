"""A game by agents and not by teams, which is how other libraries see one. It is pure JAX."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from popmarl.arrays.trees import select, take
from popmarl.core.experience import Observation, PyTree
from popmarl.envs.conformed import wrap_for_training
from popmarl.envs.protocol import Env, Step
from popmarl.spaces.teams import Box, Discrete, Team, idle_action


class Seat(NamedTuple):
    team: Team
    number: int


class Agents:
    """`names` lists each team's agents, such as `hiders_0`, and `seats` has each by its name."""

    def __init__(self, env: Env) -> None:
        self.rules = wrap_for_training(env)
        self.names = {x.name: [f"{x.name}_{n}" for n in range(x.size)] for x in env.teams}
        self.seats = {
            name: Seat(x, n) for x in env.teams for n, name in enumerate(self.names[x.name])
        }

    def by_agent(self, by_team: Mapping[str, PyTree]) -> dict[str, Any]:
        return {name: take(by_team[x.team.name], x.number) for name, x in self.seats.items()}

    def observe(self, state: PyTree) -> dict[str, Observation]:
        return self.by_agent(self.rules.observe(state))

    def step(self, state: PyTree, actions: Mapping[str, Any], key: Array) -> Step:
        """With rewards by agent. A game is promised legal actions, so any other is replaced."""
        seen, by_team = self.rules.observe(state), {}
        for team in self.rules.teams:
            own = [actions[name] for name in self.names[team.name]]
            by_team[team.name] = _playable(team, seen[team.name], jnp.asarray(own))
        step = self.rules.step(state, by_team, key)
        return step._replace(rewards=self.by_agent(step.rewards))


def _playable(team: Team, seen: Observation, actions: Array) -> Array:
    space, idle = team.actions, idle_action(team.actions, seen)
    actions = actions.reshape(idle.shape).astype(idle.dtype)
    if isinstance(space, Box):
        return select(seen.active, jnp.clip(actions, *space.bounds), idle)
    assert seen.legal is not None
    masks = [seen.legal] if isinstance(space, Discrete) else space.split(seen.legal)
    parts = zip(masks, actions.reshape(team.size, -1).T, strict=True)
    is_legal = [(mask & (x[:, None] == jnp.arange(mask.shape[1]))).any(1) for mask, x in parts]
    return jnp.where((seen.active & jnp.stack(is_legal)).T.reshape(idle.shape), actions, idle)
