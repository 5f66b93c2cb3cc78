"""Which strategies an episode showed, measured from its last state."""

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.envs.hide_and_seek.board import FAR_AWAY, among
from popmarl.envs.hide_and_seek.rules import Rules
from popmarl.envs.hide_and_seek.state import HIDERS, State
from popmarl.tuning import for_gpu


def measure(rules: Rules, state: State, room: Array) -> dict[str, Array]:
    """The four statistics. `room`, [row, column], marks where a ramp counts as kept."""
    cells, prepared = rules.board.cells, state.prepared
    walls = rules.board.holds(state.walls, cells)
    barricades = among(cells, jnp.where(prepared.locks == HIDERS, prepared.boxes, FAR_AWAY))
    hiders = among(cells, prepared.agents[: rules.hiders])
    seekers = among(cells, prepared.agents[rules.hiders :])
    ramps = among(cells, prepared.ramps)

    reached = _flood(seekers, ~walls & ~barricades)
    fort = ~(hiders & (reached | walls)).any()
    ramps_kept = ramps.any() & ~(ramps & (reached | ~room)).any()
    statistics = {
        "hidden": state.hidden_steps / rules.seeking_steps,
        "fort": fort,
        "ramp_use": state.seeker_climbed,
        "ramp_defence": fort & ramps_kept,
    }
    return {name: value.astype(jnp.float32) for name, value in statistics.items()}


def _flood(sources: Array, passable: Array) -> Array:
    """Every cell that a walk over `passable` reaches from `sources`. All are [row, column].

    Each row is a word, with a bit for each column. No walk needs more steps than there are cells,
    and a count that is fixed spares a GPU from reporting back after each.
    """
    bits = jnp.uint32(1) << jnp.arange(sources.shape[1], dtype=jnp.uint32)
    start, free = (jnp.where(x, bits, 0).sum(1, dtype=jnp.uint32) for x in (sources, passable))

    def spread(_: Array, reached: Array) -> Array:
        edged = jnp.pad(reached, 1)
        return reached | (edged[:-2] | edged[2:] | reached << 1 | reached >> 1) & free

    reached = jax.lax.fori_loop(0, sources.size, spread, start, unroll=4 if for_gpu() else 1)
    return jnp.not_equal(reached[:, None] & bits, 0)
