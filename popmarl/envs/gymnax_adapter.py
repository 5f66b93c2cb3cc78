"""`gymnax/<id>`: gymnax's environments, as games for one agent. It takes gymnax 0.0.9 or 1.x.

An option under `env.` is passed to the environment's constructor if the constructor accepts it.
Otherwise it sets one of the environment's parameters, as `env.max_steps_in_episode=200` does.
Setting an option that the game would ignore, such as CartPole's `masscart`, is an error.

- An episode that ends only because of `max_steps_in_episode` is truncated. Any other end is a
  termination. So is the time limit in the games that show their clock: `DiscountingChain-bsuite`,
  `BernoulliBandit-misc`, `GaussianBandit-misc`, `MetaMaze-misc` and `PointRobot-misc`.
- Views are float32. An observation with several parts is flattened into one vector.
- `MNISTBandit-bsuite` downloads its data, and is untested. `SimpleBandit-bsuite` is broken in
  gymnax 0.0.9.
"""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.arrays.x64 import in_32_bits
from popmarl.core.errors import UserError, unknown
from popmarl.core.experience import Observation, PyTree
from popmarl.core.field_types import as_whole
from popmarl.envs import single_agent
from popmarl.envs.adapting import action_space, conformed
from popmarl.envs.contract import check_shapes, library_fault
from popmarl.envs.protocol import Env, Step, rules_in_32_bits
from popmarl.envs.unused_options import refuse_unused
from popmarl.spaces.teams import Box

_MAX_LIMIT = 2**31 - 1  # gymnax counts steps in 32 bits
_MAX_SIZE = 8192  # its constructors build whole boards at once, and XLA aborts at a vast one
# Their views show the clock, and their length is one of their rules. So the time limit ends them.
_TIMED = ("DiscountingChain", "BernoulliBandit", "GaussianBandit", "MetaMaze", "PointRobot")


class State(NamedTuple):
    inner: PyTree  # gymnax's own
    view: Array  # kept, since some games draw it at random


@in_32_bits
def from_gymnax(name: str, options: Mapping[str, Any]) -> "Gymnax":
    """Any environment in gymnax's registry. Options go to its constructor or its parameters."""
    try:
        import gymnax
    except ImportError:
        raise UserError(
            f'gymnax/{name} needs gymnax. In popmarl\'s folder, run: pip install ".[gymnax]"'
        ) from None
    if name not in gymnax.registered_envs:
        raise unknown(
            "environment", f"gymnax/{name}", (f"gymnax/{n}" for n in gymnax.registered_envs)
        )
    try:
        env, params = gymnax.make(name)
    except (OSError, ImportError, NotImplementedError) as error:
        raise UserError(f"gymnax can't make {name}: {error}. Choose another environment.") from None

    arguments = set(inspect.signature(type(env)).parameters)
    known = arguments | {field.name for field in dataclasses.fields(params)}
    if strangers := options.keys() - known:
        raise unknown("setting", f"env.{min(strangers)}", (f"env.{key}" for key in known))
    refuse_unused(f"gymnax/{name}", options)
    options = {k: as_whole(x) if k == "max_steps_in_episode" else x for k, x in options.items()}
    limit = options.get("max_steps_in_episode", 1)
    if type(limit) is not int or not 1 <= limit < _MAX_LIMIT:
        raise UserError(
            f"env.max_steps_in_episode should be a whole number from 1 to {_MAX_LIMIT - 1}, "
            f"but is {limit!r}."
        )
    for key in arguments & options.keys():
        if type(size := options[key]) is int and size > _MAX_SIZE and not key.endswith("seed"):
            raise UserError(f"env.{key} is {size}, and the limit is {_MAX_SIZE}. Lower it.")
    try:
        if given := {key: value for key, value in options.items() if key in arguments}:
            env, params = gymnax.make(name, **given)
        changes = {
            key: jnp.asarray(value) if isinstance(value, list) else value
            for key, value in options.items()
            if key not in arguments
        }
        adapted = Gymnax(env, params.replace(**changes))
        check_shapes(adapted)
        return adapted
    except (TypeError, ValueError, AssertionError, IndexError, ArithmeticError) as error:
        cause = str(library_fault(error)).partition("\n")[0].rstrip(".")
        if not options:
            raise UserError(f"gymnax's own {name} fails: {cause}. Try a newer gymnax.") from None
        raise UserError(f"gymnax/{name} can't use {dict(options)}: {cause}. Change them.") from None


@rules_in_32_bits
class Gymnax(Env):
    """It calls `step_env`, which neither resets the game nor drops its last observation."""

    def __init__(self, env: Any, params: Any) -> None:
        self._env, self._params, self._space = env, params, env.action_space(params)
        self._actions = action_space(self._space)
        self.version = 1 if type(env).__name__ in _TIMED else None
        # The declared views are not always the real ones, in shape or in bounds.
        key = jax.random.key(0)
        view, inner = jax.eval_shape(lambda: env.reset_env(key, params))
        self._view = jax.eval_shape(_as_view, view)
        self.teams = single_agent.teams(Box(self._view.shape), self._actions)
        self._inner = jax.eval_shape(
            lambda x: self._step(key, x, self._space.sample(key))[1], inner
        )

    def reset(self, key: Array) -> State:
        return self._state(*self._env.reset_env(key, self._params))

    def observe(self, state: State) -> dict[str, Observation]:
        return single_agent.observations(state.view, self._actions)

    def step(self, state: State, actions: Mapping[str, Array], key: Array) -> Step:
        action = actions[single_agent.NAME][0].reshape(self._space.shape)
        view, inner, reward, done, _ = self._step(key, state.inner, action)
        if hasattr(self._env, "is_truncated"):
            out_of_time = self._env.is_truncated(inner, self._params)
        else:
            # Before version 1, `done` includes the time limit. So step again, with a later one.
            # Asking `is_terminal` won't do, since some games keep `done` in their state.
            limit = self._params.max_steps_in_episode
            later = self._params.replace(max_steps_in_episode=limit + 1)
            out_of_time, done = done, self._env.step_env(key, state.inner, action, later)[3]
        if type(self._env).__name__ in _TIMED:
            done = done | out_of_time
        return single_agent.step(self._state(view, inner), reward, done, out_of_time)

    def _step(self, key: Array, inner: PyTree, action: Array) -> PyTree:
        return self._env.step_env(key, inner, action, self._params)

    def _state(self, view: PyTree, inner: PyTree) -> State:
        return State(conformed(inner, self._inner), conformed(_as_view(view), self._view))


def _as_view(observation: PyTree) -> Array:
    """One array in float32. An observation of several parts is flattened."""
    parts = [jnp.atleast_1d(part).astype(jnp.float32) for part in jax.tree.leaves(observation)]
    return parts[0] if len(parts) == 1 else jnp.concatenate([part.ravel() for part in parts])
