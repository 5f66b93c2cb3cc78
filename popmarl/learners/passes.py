"""Passes of a network over a trajectory that leave out work which can't affect the result."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.batching import cpu_batch, if_any, zeros_of
from popmarl.experience import Observation, Trajectory, Tree

T = TypeVar("T")


def values_along(critic: Callable[[Observation], Array], steps: Trajectory) -> tuple[Array, Array]:
    """The critic's value of each transition's observation, and of its next observation.

    A next observation usually starts the agent's next transition, so its value is known already.
    It is computed only after a time limit and at the rollout's end. Values that nothing needs
    (of invalid entries, and after a termination) are arbitrary.
    """
    unneeded = jnp.zeros(steps.valid.shape[1:])

    def look_back(later: tuple[Array, Array], step: Trajectory) -> tuple[Tree, Tree]:
        later_value, has_later = later
        value = if_any(step.valid, lambda: critic(step.observation), unneeded)
        unknown = step.valid & (step.discount > 0) & (step.last | ~has_later)
        computed = if_any(unknown, lambda: critic(step.next_observation), unneeded)
        next_value = jnp.where(unknown, computed, later_value)
        later = (jnp.where(step.valid, value, later_value), has_later | step.valid)
        return later, (value, next_value)

    _, (values, next_values) = jax.lax.scan(
        look_back, (unneeded, unneeded > 0), steps, reverse=True
    )
    return values, next_values


def sum_over_time(total: Callable[[Tree], T], batch: Tree, valid: Array) -> T:
    """`total(batch)`, for a `total` that sums over the valid entries of a [time, ...] batch.

    It goes in blocks of time and skips those with nothing valid, such as the steps for which
    seekers are frozen.
    """
    length = cpu_batch(len(valid), rows_each=valid[0].size)
    blocks = jax.tree.map(lambda x: x.reshape(-1, length, *x.shape[1:]), (batch, valid))

    def add(so_far: T, block: tuple[Tree, Array]) -> tuple[T, None]:
        part, flags = block
        return if_any(flags, lambda: jax.tree.map(jnp.add, so_far, total(part)), so_far), None

    nothing = zeros_of(total, jax.tree.map(lambda x: x[:length], batch))
    summed: T = jax.lax.scan(add, nothing, blocks)[0]
    return summed
