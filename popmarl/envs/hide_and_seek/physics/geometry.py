"""Distances and lines of sight. A vector's first axis is [xy], and further axes broadcast."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from popmarl.arrays.games_last import least, most, once
from popmarl.envs.hide_and_seek.physics.world import RADIUS, Blocks

TINY = 1e-6
FAR = 99.0  # further than anything is, or moves


def dot(a: Array, b: Array) -> Array:
    return a[0] * b[0] + a[1] * b[1]


def cross(a: Array, b: Array) -> Array:
    """Positive if `b` points to the left of `a`."""
    return a[0] * b[1] - a[1] * b[0]


def swapped(vector: Array) -> Array:
    """(y, x). A CPU doesn't vectorise a kernel that has `[::-1]` in it."""
    return once(jnp.stack([vector[1], vector[0]]))


def length(vector: Array) -> Array:
    return jnp.sqrt(dot(vector, vector) + TINY**2)


def joined(*blocks: Blocks) -> Blocks:
    return Blocks(*(jnp.concatenate(parts, 1) for parts in zip(*blocks, strict=True)))


def away(points: Array, blocks: Blocks) -> Array:
    """From each block's nearest point to each point: [xy, point, block]."""
    offset, half = points[:, :, None] - blocks.centre[:, None], blocks.half[:, None]
    return offset - jnp.clip(offset, -half, half)


def gaps_between(these: Blocks, those: Blocks) -> Array:
    """Along each axis, and negative where they overlap: [xy, this, that]."""
    apart = jnp.abs(these.centre[:, :, None] - those.centre[:, None])
    return apart - these.half[:, :, None] - those.half[:, None]


class Contacts(NamedTuple):
    """How each agent lies to each block: [agent, block].

    A block is convex. So an agent that moves no more than `gap` against `normal` can't enter it,
    however fast it goes, and whatever else it does.
    """

    normal: Array  # [xy, agent, block], from the block to the agent
    gap: Array

    @classmethod
    def of(cls, agents: Array, blocks: Blocks) -> "Contacts":
        offset = away(agents, blocks)
        distance = once(length(offset))
        return cls(offset / distance, distance - RADIUS)

    def after(self, moves: Array) -> "Contacts":
        """Once the agents have moved so far from the blocks, [xy, agent, block]."""
        return self._replace(gap=once(self.gap + dot(self.normal, moves)))

    def overshoot(self, moves: Array) -> Array:
        """By how much such moves would be too long: [xy, agent, block], out of the block."""
        return self.normal * once(jnp.maximum(-self.gap - dot(self.normal, moves), 0))


def hides(
    blocks: Blocks, tops: np.ndarray, eye: Array, eye_z: ArrayLike, aim: Array, aim_z: ArrayLike
) -> Array:
    """Whether each block is in the way of the line from `eye` to `aim`: [block, ...].

    The line is between two opposite sides of a block for one stretch, and between the other two for
    another. It is in the block where both hold, and it is lower than the block's top.
    """
    along = (aim - eye)[:, None]
    pace = 1 / jnp.where(jnp.abs(along) < TINY, TINY, along)
    middle, spread = (blocks.centre - eye[:, None]) * pace, blocks.half * jnp.abs(pace)
    enters, leaves = jnp.maximum(most(middle - spread), 0), jnp.minimum(least(middle + spread), 1)
    rise = jnp.subtract(aim_z, eye_z)
    return (enters <= leaves) & (eye_z + jnp.minimum(rise * enters, rise * leaves) < tops)
