"""A network's memory of the episode so far."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from popmarl.batching import select


class Sequel(NamedTuple):
    """How a trajectory's entries follow on from each other: [time, ...] bool."""

    valid: Array  # the others are passed over
    last: Array  # the next valid entry is in another episode


class Gru(nn.Module):
    """A gated recurrent unit (Cho et al., 2014): gates choose what to keep and what to replace."""

    size: int

    @nn.compact
    def __call__(self, inputs: Array, memory: Array, along: Sequel | None = None) -> Array:
        """The memory after each input, given the memory before it.

        Along a trajectory, the given memory is used only for an agent's first entry and at the
        start of an episode. Elsewhere it is computed anew, so that gradients reach back in time.
        """
        inputs = nn.Dense(3 * self.size)(inputs)  # for all steps at once; only the rest must wait
        weights = self.param("kernel", nn.initializers.orthogonal(), (self.size, 3 * self.size))

        def remember(memory: Array, seen: Array) -> Array:
            (r_in, z_in, n_in), (r, z, n) = (jnp.split(x, 3, -1) for x in (seen, memory @ weights))
            reset, keep = nn.sigmoid(r_in + r), nn.sigmoid(z_in + z)
            return keep * memory + (1 - keep) * jnp.tanh(n_in + reset * n)

        def advance(
            carry: tuple[Array, Array], step: tuple[Array, Array, Sequel]
        ) -> tuple[tuple[Array, Array], Array]:
            (carried, goes_on), (seen, given, (valid, last)) = carry, step
            after = remember(select(goes_on, carried, given), seen)
            return select(valid, (after, ~last), carry), after

        if along is None:
            return remember(memory, inputs)
        start = (memory[0], jnp.zeros_like(along.valid[0]))
        return jax.lax.scan(advance, start, (inputs, memory, along))[1]
