"""The six actions, and the timers that all the games count with."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

ACTIONS = NOTHING, LEFT, UP, RIGHT, DOWN, FIRE = tuple(range(6))


def sideways(action: Array) -> Array:
    """The change of column that an action asks for."""
    return (action == RIGHT).astype(jnp.int32) - (action == LEFT)


def downward(action: Array) -> Array:
    """The change of row that an action asks for."""
    return (action == DOWN).astype(jnp.int32) - (action == UP)


def first_in_step(step: int) -> Array:
    """The wait of a timer that first fires in that step, counting from 1."""
    return jnp.asarray(step - 1, jnp.int32)


def tick(wait: Array, period: ArrayLike) -> tuple[Array, Array]:
    """Whether a period timer fires in this step, and its wait after the step."""
    fires = wait == 0
    return fires, jnp.where(fires, period, wait) - 1


def attempt(wait: Array, wanted: Array, cooldown: int) -> tuple[Array, Array]:
    """Whether something with a cooldown is used in this step, and its wait after the step."""
    used = wanted & (wait == 0)
    return used, jnp.where(used, cooldown - 1, jnp.maximum(wait - 1, 0))
