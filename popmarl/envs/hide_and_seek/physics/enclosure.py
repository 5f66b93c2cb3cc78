"""Whether an agent could walk from one place to another, worked out exactly.

Two solids are *linked* if the gap between them is too narrow for an agent. A ring of links is a
fence. It parts two places if the straight line between them crosses it an odd number of times.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.envs.hide_and_seek.physics.geometry import cross, gaps_between, joined, length
from popmarl.envs.hide_and_seek.physics.world import RADIUS, SLOP, Blocks

NARROW = 2 * (RADIUS - 1.5 * SLOP)  # no agent gets through a gap of this width


def parted(solids: Blocks, counts: Array, size: float, these: Array, those: Array) -> Array:
    """For places on the floor, [xy, place]: [this, that]. `counts` marks the fixed solids."""
    sides = np.array([[-1, 1, 0, 0], [0, 0, -1, 1]], np.float32)
    edges = Blocks(jnp.asarray(size * (0.5 + sides)), jnp.full((2, 4), size / 2))
    solids, counts = joined(solids, edges), jnp.pad(counts, (0, 4), constant_values=True)
    linked = (
        (length(jnp.maximum(gaps_between(solids, solids), 0)) < NARROW) & counts & counts[:, None]
    )

    # A link runs from one solid's centre to the middle of the gap, and on to the other's centre.
    low, high = solids.centre - solids.half, solids.centre + solids.half
    middle = (
        jnp.maximum(low[:, None], low[..., None]) + jnp.minimum(high[:, None], high[..., None])
    ) / 2
    start, end = (
        x.reshape(2, -1, 1, 1) for x in jnp.broadcast_arrays(these[..., None], those[:, None])
    )
    crosses = _cross(
        start, end, solids.centre[:, None, :, None], middle[:, None]
    )  # [line, solid, solid]
    bits = jnp.uint32(1) << jnp.arange(len(crosses), dtype=jnp.uint32)  # one for each line
    odd = (crosses * bits[:, None, None]).sum(0, dtype=jnp.uint32)
    return jnp.not_equal(_odd_rings(linked, odd ^ odd.T) & bits, 0).reshape(-1, those.shape[1])


def _cross(a: Array, b: Array, c: Array, d: Array) -> Array:
    """Whether the segments from a to b and from c to d do."""
    straddles = (cross(b - a, c - a) > 0) != (cross(b - a, d - a) > 0)
    return straddles & ((cross(d - c, a - c) > 0) != (cross(d - c, b - c) > 0))


def _odd_rings(linked: Array, odd: Array) -> Array:
    """Warshall's algorithm joins chains of links. Two between the same ends make a ring."""

    def through(solid: Array, found: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        linked, odd, rings = found
        chain, chain_odd = linked[solid, :, None] & linked[solid], odd[solid, :, None] ^ odd[solid]
        rings |= jnp.where(linked & chain, odd ^ chain_odd, 0)
        return linked | chain, jnp.where(linked, odd, chain_odd), rings

    *_, rings = jax.lax.fori_loop(0, len(linked), through, (linked, odd, jnp.zeros_like(odd)))
    return jnp.bitwise_or.reduce(rings.ravel())
