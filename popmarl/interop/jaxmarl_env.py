"""Any game, as JaxMARL's `MultiAgentEnv`. Its `step` resets by itself, as theirs all do."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxmarl.environments import spaces
from jaxmarl.environments.multi_agent_env import MultiAgentEnv

from popmarl.arrays.trees import is_key
from popmarl.core.errors import UserError
from popmarl.core.experience import PyTree
from popmarl.envs.protocol import Env
from popmarl.interop.agents import Agents
from popmarl.spaces.teams import Actions, Box, Discrete, MultiDiscrete, View


class JaxMarlEnv(MultiAgentEnv):
    """Its state is the game's own, which the game's `render` and `statistics` take."""

    def __init__(self, env: Env) -> None:
        self._game = game = Agents(env)
        super().__init__(len(game.seats))
        self.agents = list(game.seats)
        self.observation_spaces = {name: _space(x.team.view) for name, x in game.seats.items()}
        self.action_spaces = {name: _space(x.team.actions) for name, x in game.seats.items()}

    @functools.partial(jax.jit, static_argnums=0)
    def reset(self, key: Array) -> tuple[dict[str, PyTree], PyTree]:
        state = self._game.rules.reset(_typed(key))
        return self.get_obs(state), state

    def step_env(self, key: Array, state: PyTree, actions: Mapping[str, Array]) -> tuple[Any, ...]:
        """Each entry of the info is [agent], since JaxMARL's trainers reshape them so."""
        game = self._game
        state, rewards, terminated, truncated = game.step(state, actions, _typed(key))
        over, retired = terminated | truncated, game.by_agent(game.rules.retired(state))
        dones = {name: over | x for name, x in retired.items()} | {"__all__": over}
        is_cut = jnp.stack([truncated & ~terminated & ~x for x in retired.values()])
        return self.get_obs(state), state, rewards, dones, {"truncated": is_cut}

    def get_obs(self, state: PyTree) -> dict[str, PyTree]:
        return {name: seen.view for name, seen in self._game.observe(state).items()}

    @functools.partial(jax.jit, static_argnums=0)
    def get_avail_actions(self, state: PyTree) -> dict[str, Array]:
        """An agent that isn't active has only one, as a dead unit has in SMAX."""
        found = {}
        for name, seen in self._game.observe(state).items():
            if seen.legal is None:
                raise UserError(
                    "Continuous actions have no mask. Use action_space for their bounds."
                )
            actions = self._game.seats[name].team.actions
            parts = (
                actions.split(seen.legal) if isinstance(actions, MultiDiscrete) else [seen.legal]
            )
            found[name] = jnp.concatenate([x & (seen.active | (x.cumsum() == 1)) for x in parts])
        return found

    @property
    def agent_classes(self) -> dict[str, list[str]]:
        return {team: list(names) for team, names in self._game.names.items()}


def _typed(key: Array) -> Array:
    """JaxMARL's trainers use `PRNGKey`, and a game may keep its key in its state."""
    return key if is_key(key) else jax.random.wrap_key_data(key)


def _space(space: View | Actions) -> Any:
    if isinstance(space, Box):
        return spaces.Box(*space.bounds, space.shape, jnp.dtype(space.dtype))
    if isinstance(space, Discrete):
        return spaces.Discrete(space.size)
    if isinstance(space, MultiDiscrete):
        return spaces.MultiDiscrete(list(space.sizes))
    return spaces.Dict({name: _space(part) for name, part in space.items()})
