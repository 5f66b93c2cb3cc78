"""One game that is stepped from Python, in Gymnasium's types, which PettingZoo shares."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import spaces
from jax import Array

from popmarl.arrays.x64 import narrow_type
from popmarl.core.errors import UserError
from popmarl.core.experience import Observation, PyTree
from popmarl.core.hooks import implements
from popmarl.envs.protocol import Env
from popmarl.interop.agents import Agents
from popmarl.spaces.teams import Actions, Box, Discrete, MultiDiscrete, View, width


class Outcome(NamedTuple):
    """Of a step, by agent."""

    rewards: dict[str, float]
    terminated: dict[str, bool]
    truncated: dict[str, bool]


class Stepped:
    def __init__(self, env: Env, render_mode: str | None) -> None:
        modes = ["rgb_array"] * implements(env, Env.render)
        if render_mode not in (None, *modes):
            choices = " or ".join(map(repr, (*modes, None)))
            raise UserError(f"This game's render_mode can be {choices}, and not {render_mode!r}.")
        self.metadata = {"render_modes": modes, "render_fps": env.frames_per_second}
        self.render_mode, self._env, self._agents = render_mode, env, Agents(env)
        self.seats = self._agents.seats
        self.view_spaces = {name: space_of(x.team.view) for name, x in self.seats.items()}
        self.action_spaces = {name: space_of(x.team.actions) for name, x in self.seats.items()}
        self.seen: dict[str, Observation] = {}
        self.is_over = True
        self._start, self._advance = jax.jit(self._started), jax.jit(self._advanced)
        self._state = self._key = None

    def reset(self, generator: np.random.Generator) -> None:
        self._state, self._key, seen = self._start(
            generator.integers(2**32, size=2, dtype=np.uint32)
        )
        self.seen, self.is_over = jax.device_get(seen), False

    def step(self, actions: Mapping[str, Any]) -> Outcome:
        """An agent that isn't active needs no action."""
        if self.is_over:
            raise UserError("No episode is being played. Call reset first.")
        if strangers := actions.keys() - self.seats.keys():
            raise UserError(f"There is no agent {strangers.pop()!r}. They are {list(self.seats)}.")
        given = {name: self.checked(name, actions.get(name)) for name in self.seats}
        self._state, self._key, found = self._advance(self._state, self._key, given)
        self.seen, rewards, retired, terminated, truncated = jax.device_get(found)
        self.is_over = bool(terminated or truncated)
        ended = {name: self.is_over and bool(terminated or retired[name]) for name in self.seats}
        cut = {name: self.is_over and not x for name, x in ended.items()}
        return Outcome({name: float(rewards[name]) for name in self.seats}, ended, cut)

    def checked(self, agent: str, action: Any) -> np.ndarray:
        """A continuous action may lie beyond its bounds, as a Gaussian's do."""
        space = self.action_spaces[agent]
        if not self.seen[agent].active:
            return np.zeros(space.shape, narrow_type(space.dtype))
        given = np.asarray(action)
        fits = given.shape == space.shape and given.dtype.kind in "iuf" and np.isfinite(given).all()
        if not (fits and (isinstance(space, spaces.Box) or _is_in(space, given))):
            raise UserError(f"{agent} needs an action from {space}, but was given {action!r}.")
        return given.astype(narrow_type(space.dtype))

    def view(self, agent: str) -> Any:
        return jax.tree.map(np.array, self.seen[agent].view)  # a copy, which may be written to

    def mask(self, agent: str) -> Any:
        """As the action space's `sample` takes it."""
        actions, legal = self.seats[agent].team.actions, np.array(self.seen[agent].legal, np.int8)
        if isinstance(actions, MultiDiscrete):
            return tuple(np.split(legal, np.cumsum(actions.sizes[:-1])))
        return legal

    def mask_space(self, agent: str) -> Any:
        actions = self.seats[agent].team.actions
        if isinstance(actions, MultiDiscrete):
            return spaces.Tuple([spaces.Box(0, 1, (x,), np.int8) for x in actions.sizes])
        return spaces.Box(0, 1, (width(actions),), np.int8)

    def has_mask(self, agent: str) -> bool:
        return not isinstance(self.seats[agent].team.actions, Box)

    def infos(self) -> dict[str, dict[str, Any]]:
        """When the episode is over, they hold the game's statistics too."""
        found = self._agents.rules.statistics(self._state) if self.is_over else {}
        statistics = {name: float(x) for name, x in found.items()}
        return {
            name: statistics
            | {"active": bool(self.seen[name].active)}
            | ({"action_mask": self.mask(name)} if self.has_mask(name) else {})
            for name in self.seats
        }

    def render(self) -> Any:
        if self._state is None:
            raise UserError("There is nothing to draw yet. Call reset first.")
        return np.array(self._env.render(jax.device_get(self._state))) if self.render_mode else None

    def _started(self, bits: Array) -> PyTree:
        level, key = jax.random.split(jax.random.wrap_key_data(bits, impl="threefry2x32"))
        state = self._agents.rules.reset(level)
        return state, key, self._observe(state)

    def _advanced(self, state: PyTree, key: Array, actions: dict[str, Array]) -> PyTree:
        key, now = jax.random.split(key)
        state, rewards, *ends = self._agents.step(state, actions, now)
        retired = self._agents.by_agent(self._agents.rules.retired(state))
        return state, key, (self._observe(state), rewards, retired, *ends)

    def _observe(self, state: PyTree) -> dict[str, Observation]:
        return {
            x: seen._replace(critic_view=None) for x, seen in self._agents.observe(state).items()
        }


def space_of(space: View | Actions) -> Any:
    if isinstance(space, Mapping):
        return spaces.Dict({name: space_of(part) for name, part in space.items()})
    if isinstance(space, Discrete):
        return spaces.Discrete(space.size)
    if isinstance(space, MultiDiscrete):
        return spaces.MultiDiscrete(list(space.sizes))
    dtype = np.dtype(narrow_type(space.dtype))
    low, high = (
        np.broadcast_to(np.asarray(x, float), space.shape) for x in (space.low, space.high)
    )
    if dtype.kind != "f":
        limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        low, high = np.clip([low, high], *limits)
    return spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype.type)


def _is_in(space: Any, given: np.ndarray) -> bool:
    return bool((given % 1 == 0).all() and given.astype(space.dtype) in space)
