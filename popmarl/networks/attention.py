"""Multi-head self-attention (Vaswani et al., 2017), in few passes over the entities."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

_HIDDEN = -1e9  # the score of an entity that isn't shown


class _Projection(nn.Module):
    """Only weights. The first are drawn as for a matrix with as many rows as there are `inputs`."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @nn.compact
    def __call__(self) -> tuple[Array, Array]:
        def first(key: Array) -> Array:
            matrix = nn.initializers.lecun_normal()(
                key, (math.prod(self.inputs), math.prod(self.outputs)), jnp.float32
            )
            return matrix.reshape(self.inputs + self.outputs)

        return self.param("kernel", first), self.param("bias", lambda _: jnp.zeros(self.outputs))


class Attention(nn.Module):
    """Each entity gets a mean of the shown entities' values, weighted by softmax(query · key)."""

    heads: int
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x: Array, shown: Array) -> Array:
        """`x` is [batch, entity, feature], and `shown` [batch, entity]."""
        whole, split = x.shape[-1:], (self.heads, x.shape[-1] // self.heads)
        (to_query, query_bias), (to_key, _), (to_value, value_bias) = (
            _Projection(whole, split, name=name)() for name in ("query", "key", "value")
        )
        to_out, out_bias = _Projection(split, whole, name="out")()
        # The key's bias adds the same to all of a query's scores, which softmax ignores. And the
        # weights sum to 1, so the value's bias can be added at the very end.
        out_bias += jnp.einsum("hd,hdf->f", value_bias, to_out)
        scale = split[1] ** -0.5
        to_all = jnp.stack([to_query * scale, to_key, to_value], 1).reshape(*whole, -1)
        x, to_all, query_bias, to_out, out_bias = (
            array.astype(self.dtype) for array in (x, to_all, query_bias * scale, to_out, out_bias)
        )

        # The barriers keep XLA from transposing these, or their gradients, once for each use.
        parts = jnp.split(jax.lax.optimization_barrier(x.reshape(-1, *whole) @ to_all), 3, -1)
        query, key, value = (y.reshape(*shown.shape, *split) for y in parts)
        by_head = [y.swapaxes(1, 2) for y in (query + query_bias, key, value)]
        query, key, value = jax.lax.optimization_barrier(by_head)
        scores = jnp.einsum("bhqd,bhkd->bhqk", query, key)
        hiding = jnp.where(shown[:, None, None], 0, _HIDDEN).astype(self.dtype)
        weights = jax.checkpoint(lambda x: jax.nn.softmax(x + hiding))(scores)
        mixed = jnp.einsum("bhqk,bhkd->bhqd", weights, value)
        return jnp.einsum("bhqd,hdf->bqf", mixed, to_out) + out_bias
