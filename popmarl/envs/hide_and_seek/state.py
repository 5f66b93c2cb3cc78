"""The state of a game of hide-and-seek.

A position is a *cell*: one integer, from which `row_of(cell)` and `column_of(cell)` give its row
and column. Both are in `popmarl.envs.hide_and_seek`. What is absent has a negative cell.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# A box's lock is UNLOCKED or the side that locked it.
UNLOCKED, HIDERS, SEEKERS = 0, 1, 2


class Layout(NamedTuple):
    """Where everything that can move is. Positions are cells."""

    agents: Array  # [agent], hiders first
    boxes: Array  # [box]
    locks: Array  # [box]
    ramps: Array  # [ramp]
    ramp_locks: Array | None = None  # [ramp]. None where the rules lock no ramp.

    @property
    def objects(self) -> Array:
        """[object]: the ramps and then the boxes, which is the order of pulling."""
        return jnp.concatenate([self.ramps, self.boxes])

    @property
    def object_locks(self) -> Array:
        """[object]"""
        unlocked = jnp.full_like(self.ramps, UNLOCKED)
        return jnp.concatenate(
            [unlocked if self.ramp_locks is None else self.ramp_locks, self.locks]
        )


class Surfing(NamedTuple):
    """How far the seekers have come with box surfing."""

    mounted: Array  # [seeker] bool: it stepped from the ramp onto a box, and is still on boxes
    rode: Array  # [seeker] bool: and it has ridden one since
    landed: Array  # bool: a seeker then stepped onto a wall or a barricade


class State(NamedTuple):
    walls: Array  # a cell set
    doors: Array  # [door]
    layout: Layout
    time: Array  # steps taken
    facing: Array | None  # [agent], as a move. None where agents see all round.

    # The rest only records what happened, for the statistics. No rule reads it.
    prepared: Layout  # as it stood when preparation ended
    hidden_steps: Array  # seeking steps after which no hider was seen
    seeker_climbed: Array  # bool
    origins: Array  # [object]: where each began
    surfing: Surfing | None = None  # None where boxes can't be climbed


def starting(walls: Array, doors: Array, agents: Array, boxes: Array, ramps: Array) -> State:
    layout, zero = Layout(agents, boxes, jnp.full_like(boxes, UNLOCKED), ramps), jnp.int32(0)
    return State(walls, doors, layout, zero, None, layout, zero, jnp.bool(False), layout.objects)
