"""A unit's view in SMAX, as a list of entities. It holds nothing that JaxMARL's own view lacks.

JaxMARL gives a row for each other unit, friends first, and then the unit's own numbers. Here those
come first, and a row also says whether it is shown, whether it is a foe's, and how far off that is.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array

_ADDED = 3  # numbers at the start of a row


def row_width(env: Any) -> int:
    return _ADDED + len(env.unit_features)


def as_entities(env: Any, view: Array, foes: int) -> Array:
    names, own = env.unit_features, len(env.own_features)
    rows = view[:-own].reshape(-1, len(names))
    health, x, y = (rows[:, names.index(name)] for name in ("health", "position_x", "position_y"))
    shown = health > 0
    is_foe = jnp.arange(len(rows)) >= len(rows) - foes
    # A target's number means nothing where rows have no order, so it becomes a flag: it attacked.
    is_target = jnp.array([name == "last_targeted" for name in names])
    rows = jnp.where(is_target, rows > 0, rows)
    added = jnp.stack([shown, shown & is_foe, jnp.sqrt(x**2 + y**2)], -1)
    return jnp.concatenate([view[-own:], jnp.concatenate([added, rows], -1).ravel()])
