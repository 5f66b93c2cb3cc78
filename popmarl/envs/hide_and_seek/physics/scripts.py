"""Simple opponents. They know where everyone is, look a few moves ahead, and never use an object.

Every array ends in an axis of games.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.arrays.games_last import least, most
from popmarl.envs.hide_and_seek.physics.geometry import FAR, away, length
from popmarl.envs.hide_and_seek.physics.motion import TOP_SPEED
from popmarl.envs.hide_and_seek.physics.rules import Rules
from popmarl.envs.hide_and_seek.physics.world import HIDERS, RADIUS, SEEKERS, Blocks, Bodies

_FORCES = np.array([[x, y] for x in (-1, 0, 1) for y in (-1, 0, 1)], np.float32).T  # [xy, choice]
_MOVES = TOP_SPEED * _FORCES / np.maximum(np.hypot(*_FORCES), 1)
_LOOKAHEAD = 4  # further moves in the same direction
_STUMBLES = 0.3  # the share of a seeker's steps that are random, which gets it round a corner


def forces(rules: Rules, walls: Blocks, bodies: Bodies, draws: Array) -> Array:
    """[xy, agent], from `draws`, [seeker, 2], which are uniform."""
    hiders, seekers = (bodies.agents[:, rules.team(side)] for side in (HIDERS, SEEKERS))
    solids, choices = rules.solids(walls, bodies), _MOVES.shape[1]

    def prospects(team: Array, rivals: Array) -> tuple[Array, Array, Array]:
        """Where each move leads, how far the nearest rival is from there, and if it is barred."""
        places = (team[:, :, None] + _MOVES[:, None, :, None]).reshape(2, -1, team.shape[-1])
        is_outside = most(jnp.abs(2 * places - rules.size) > rules.size)
        is_barred = is_outside | (least(length(away(places, solids)), 1) < RADIUS / 2)
        return places, least(length(places[:, None] - rivals[:, :, None])), is_barred

    def best(merits: Array) -> Array:
        return merits.reshape(-1, choices, merits.shape[-1]).argmax(1)

    # A hider gets out of sight if it can, or else heads for cover, and away from the seekers.
    places, distance, is_barred = prospects(hiders, seekers)
    further = places + _LOOKAHEAD * (places - jnp.repeat(hiders, choices, 1))
    now, later = (
        most(rules.is_clear(walls, bodies, x, jnp.zeros_like(distance)))
        for x in (places, jnp.clip(further, RADIUS, rules.size - RADIUS))
    )
    flee = best(distance - FAR * (later + 2.0 * now + 4 * is_barred))

    _, distance, is_barred = prospects(seekers, hiders)
    stumble = (choices * draws[:, 1]).astype(flee.dtype)
    chase = jnp.where(draws[:, 0] < _STUMBLES, stumble, best(-distance - FAR * is_barred))
    return jnp.asarray(_FORCES)[:, jnp.concatenate([flee, chase])]
