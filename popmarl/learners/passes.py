"""Passes of a network over a trajectory that leave out work which can't affect the result."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.batching import cpu_batch, if_any, zeros_of
from popmarl.experience import Trajectory, Tree

T = TypeVar("T")


def values_along(critic: Callable[..., Array], inputs: tuple[Tree, ...], valid: Array) -> Array:
    """`critic(*inputs)` at every step in time. The values of invalid entries are arbitrary."""

    def value(step: tuple[tuple[Tree, ...], Array]) -> Array:
        inputs, valid = step
        return if_any(valid, lambda: critic(*inputs), jnp.zeros(valid.shape))

    values: Array = jax.lax.map(value, (inputs, valid))
    return values


def next_values(
    critic: Callable[..., Array], values: Array, after: tuple[Tree, ...], steps: Trajectory
) -> Array:
    """`critic(*after)`: the value of where each transition leads, given that of where it starts.

    It usually leads to the start of the agent's next one, whose value is known already. So the
    critic runs only after a time limit and at the rollout's end. Values that nothing needs (of
    invalid entries, and after a termination) are arbitrary.
    """
    unneeded = jnp.zeros(steps.valid.shape[1:])

    def look_back(later: tuple[Array, Array], entry: Tree) -> tuple[Tree, Array]:
        (later_value, has_later), (value, after, step) = later, entry
        unknown = step.valid & (step.discount > 0) & (step.last | ~has_later)
        computed = if_any(unknown, lambda: critic(*after), unneeded)
        later = (jnp.where(step.valid, value, later_value), has_later | step.valid)
        return later, jnp.where(unknown, computed, later_value)

    entries = (values, after, steps)
    return jax.lax.scan(look_back, (unneeded, unneeded > 0), entries, reverse=True)[1]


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
