"""Values that change as a run goes on."""

from typing import Literal, TypeAlias

import jax.numpy as jnp
from jax import Array

from popmarl.experience import Clock
from popmarl.hyperparameters import Hyperparameters

Schedule: TypeAlias = Literal["constant", "linear", "cosine"]

_FINAL_SHARE = 0.02  # not 0, so that a run that is resumed past its horizon still learns


def share(schedule: Schedule, clock: Clock) -> Array:
    """What is left of a scheduled value, from 1 at the start."""
    if schedule == "constant":
        return jnp.ones(())
    done = clock.progress
    left = 1 - done if schedule == "linear" else (1 + jnp.cos(jnp.pi * done)) / 2
    return _FINAL_SHARE + (1 - _FINAL_SHARE) * left


def learning_rate(schedule: Schedule, hyper: Hyperparameters, clock: Clock) -> Array:
    """The member's rate at this point of the run."""
    return hyper["learning_rate"] * share(schedule, clock)


def epsilon(steps: int, hyper: Hyperparameters, clock: Clock) -> Array:
    """The share of random actions, which falls from 1 to the member's last over so many steps."""
    left = jnp.maximum(1 - clock.steps / float(steps), 0)
    return hyper["final_epsilon"] + (1 - hyper["final_epsilon"]) * left
