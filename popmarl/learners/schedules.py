"""Values that change as a run goes on.

A schedule is `constant`, `linear` or `cosine`. The last two lower a value to a fiftieth over the
run's `horizon`, and leave it there.
"""

from typing import Literal, TypeAlias

import jax.numpy as jnp
import optax
from jax import Array

from popmarl.core.experience import Clock
from popmarl.core.hyperparameters import Hyperparameters

Schedule: TypeAlias = Literal["constant", "linear", "cosine"]

_FINAL_SHARE = 0.02  # not 0, so that a run that is resumed past its horizon still learns
_MULTIPLIERS = {  # of the progress, which runs from 0 to 1
    "constant": optax.constant_schedule(1.0),
    "linear": optax.linear_schedule(1.0, _FINAL_SHARE, 1),
    "cosine": optax.cosine_decay_schedule(1.0, 1, _FINAL_SHARE),
}


def multiplier(schedule: Schedule, clock: Clock) -> Array:
    """What is left of a scheduled value, from 1 at the start."""
    return jnp.asarray(_MULTIPLIERS[schedule](clock.progress), jnp.float32)


def learning_rate(schedule: Schedule, hyper: Hyperparameters, clock: Clock) -> Array:
    """The member's rate at this point of the run."""
    return hyper["learning_rate"] * multiplier(schedule, clock)


def epsilon(steps: int, hyper: Hyperparameters, clock: Clock) -> Array:
    """The share of random actions, which falls from 1 to the member's last over so many steps.

    Those are the run's steps, so a best response that starts afresh goes on with the same share.
    """
    return jnp.asarray(optax.linear_schedule(1, hyper["final_epsilon"], float(steps))(clock.steps))
