"""How bodies move in one step. Every array ends in an axis of games.

Drag and forces set the velocities, and grips and collisions share them out. Then the bodies move as
far as there is room, and what they did move is their new velocity. So no collision bounces.
"""

import math

import jax.numpy as jnp
from jax import Array

from popmarl.arrays.games_last import least, most, once, total
from popmarl.envs.hide_and_seek.physics.geometry import (
    FAR,
    TINY,
    Contacts,
    cross,
    dot,
    gaps_between,
    joined,
    length,
    swapped,
)
from popmarl.envs.hide_and_seek.physics.world import RADIUS, SLOP, Blocks

KEPT = 0.5  # the share of a velocity that drag leaves after a step
TOP_SPEED = 0.45  # at which drag cancels an agent's whole force
OBJECT_MASS = 0.5  # an agent's is 1
TURN = math.radians(60)  # the most in a step
_GRAZE = 1e-4  # blocks that overlap by less than this slide past each other


def accelerated(velocities: Array, forces: Array) -> Array:
    return KEPT * velocities + (1 - KEPT) * TOP_SPEED * forces


def turned(headings: Array, forces: Array) -> Array:
    """An agent turns to face the way that it pushes."""
    strength = length(forces)
    to_left = jnp.stack([-headings[1], headings[0]])
    side = jnp.where(cross(headings, forces) < 0, -1.0, 1.0)
    partly = math.cos(TURN) * headings + math.sin(TURN) * side * to_left
    is_near = dot(headings, forces) >= math.cos(TURN) * strength
    return jnp.where(strength > 10 * TINY, jnp.where(is_near, forces / strength, partly), headings)


def gripped(agents: Array, objects: Array, held: Array) -> tuple[Array, Array]:
    """The velocities, once each object shares its momentum with those who hold it.

    `held` is [agent, object]. It makes no difference where an agent stands, so one that holds the
    box beneath it drives it along.
    """
    grip = once(held.astype(agents.dtype))
    momentum = OBJECT_MASS * objects + total(grip * agents[:, :, None], 1)
    objects = once(momentum / (OBJECT_MASS + total(grip)))
    return once(jnp.where(most(grip, 1) > 0, total(grip * objects[:, None], 2), agents)), objects


def jostled(places: Array, heights: Array, velocities: Array) -> Array:
    """Two agents that would run into each other each give way by half."""
    apart = places[:, :, None] - places[:, None]
    is_level = jnp.abs(heights[:, None] - heights) < 2 * RADIUS
    gap = jnp.where(is_level, length(apart) - 2 * RADIUS, FAR)
    closing = velocities[:, :, None] - velocities[:, None]
    return once(velocities + total(Contacts(apart / length(apart), gap).overshoot(closing), 2) / 2)


def shoved(objects: Blocks, velocities: Array) -> Array:
    """Two objects that would run into each other share what is too much, along that axis."""
    gaps = gaps_between(objects, objects)
    towards = jnp.sign(objects.centre[:, None] - objects.centre[:, :, None])
    excess = towards * (velocities[:, :, None] - velocities[:, None]) - gaps
    in_line = swapped(gaps) < -_GRAZE
    return velocities - total(jnp.where(in_line, towards * jnp.maximum(excess, 0), 0), 2) / 2


def glide(places: Array, wishes: Array, contacts: Contacts, size: float) -> Array:
    """The agents' moves: along whatever is in the way, and then no further than is safe."""
    pushes = contacts.overshoot(wishes[:, :, None])
    # Two blocks side by side push no harder than one.
    moves = wishes + most(jnp.maximum(pushes, 0), 2) + least(jnp.minimum(pushes, 0), 2)
    moves = once(jnp.clip(moves, RADIUS - places, size - RADIUS - places))
    approach = jnp.maximum(-dot(contacts.normal, moves[:, :, None]), TINY)
    share = least(jnp.maximum(contacts.gap + SLOP, TINY) / approach, 1)
    return once(moves * jnp.minimum(share, 1))


def slide(objects: Blocks, wishes: Array, walls: Blocks, agents: Contacts, size: float) -> Array:
    """The objects' moves: along x and then along y, each up to the first thing in the way."""
    count, moves = wishes.shape[1], jnp.zeros_like(wishes)
    for axis, across in ((0, 1), (1, 0)):
        here = objects._replace(centre=objects.centre + moves)
        others, way = joined(here, walls), jnp.sign(wishes[axis])
        gaps = gaps_between(here, others)
        is_ahead = way[:, None] * (others.centre[axis] - here.centre[axis, :, None]) > 0
        # Two that come towards each other may each take half of the space between them.
        oncoming = way[:, None] * jnp.pad(way, ((0, len(others.half[0]) - count), (0, 0))) < 0
        free = gaps[axis] * jnp.where(oncoming, 0.5, 1.0)
        to_block = least(jnp.where(is_ahead & (gaps[across] < -_GRAZE), free, FAR), 1)
        to_edge = size / 2 - here.half[axis] - way * (here.centre[axis] - size / 2)
        gap = agents.gap - dot(agents.normal, moves[:, None])
        approach = jnp.maximum(way * agents.normal[axis], TINY)
        to_agent = least(jnp.where(approach > TINY, gap / approach, FAR))
        room = jnp.maximum(jnp.minimum(jnp.minimum(to_block, to_edge), to_agent), 0)
        move = once(way * jnp.minimum(jnp.abs(wishes[axis]), room))
        moves = jnp.stack([move, moves[1]] if axis == 0 else [moves[0], move])
    return moves
