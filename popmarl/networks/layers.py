"""A dense layer, pooling, and the patches that make a convolution a dense layer, for speed."""

import itertools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from popmarl.arrays.tuning import for_gpu, outweighs_a_launch

_READS = 3  # of a gradient by an optimiser, each of which would transpose it anew
_SMALL_BATCH = 4  # times smaller than the weights, it is cheaper to transpose than they are
_FEW_ROWS = 32  # with fewer, the order of a product makes no difference
_NARROW = 6  # inputs or outputs, which are too few to be worth a kernel of their own
_LONG_SUM = 8192  # rows, over which the bias's gradient would take two kernels
_ALIGNMENT = 8  # numbers, which a GPU loads at once


class Dense(nn.Module):
    """x @ kernel + bias, computed in `dtype`. The first kernel is orthogonal, times `gain`."""

    width: int
    gain: float
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        first = nn.initializers.orthogonal(self.gain)
        if self.is_initializing():  # `param` would trace `first` at every call, to check its shape
            self.param("kernel", first, (x.shape[-1], self.width), jnp.float32)
            self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        kernel: Array = self.get_variable("params", "kernel")
        bias: Array = self.get_variable("params", "bias")
        layer = _on_gpu if for_gpu() else _on_cpu
        return layer(x, kernel.astype(self.dtype), bias.astype(self.dtype))


def _on_gpu(x: Array, kernel: Array, bias: Array) -> Array:
    """A product is a kernel that XLA merges with little else, not even with adding the bias."""
    (inputs, outputs), rows = kernel.shape, x.size // x.shape[-1]
    if inputs <= _NARROW:
        return _of_few_inputs(x.astype(kernel.dtype), kernel, bias)
    if outputs <= 2 or (outputs <= _NARROW and outweighs_a_launch(x.size)):
        x = x.astype(kernel.dtype)
        return jnp.stack([(x * column).sum(-1) for column in kernel.T], -1) + bias

    # The bias can be the weights of one more input, which is always 1. That spares a pass over the
    # result, but takes copies of the factors, unless they are made anyway to convert them.
    converted = x.dtype != kernel.dtype
    copied = (0 if converted else x.size) + (kernel.size if kernel.dtype == jnp.float32 else 0)
    spared = 2 * (rows * outputs - copied)
    if copied and not (outweighs_a_launch(spared) or (spared > 0 and rows >= _LONG_SUM)):
        return x.astype(kernel.dtype) @ kernel + bias
    spare = -(inputs + 1) % _ALIGNMENT
    x = _with_ones(x if x.dtype == bool else x.astype(kernel.dtype), 1 + spare)
    kernel = jnp.concatenate([kernel, bias[None], jnp.zeros((spare, outputs), bias.dtype)])
    return x.astype(kernel.dtype) @ kernel


def _with_ones(x: Array, count: int) -> Array:
    return jnp.concatenate([x, jnp.ones((*x.shape[:-1], count), x.dtype)], -1)


@jax.custom_vjp
def _of_few_inputs(x: Array, kernel: Array, bias: Array) -> Array:
    return sum((x[..., i, None] * row for i, row in enumerate(kernel)), start=bias)


def _gradients_of_few_inputs(saved: tuple[Array, Array], slope: Array) -> tuple[Array, ...]:
    x, kernel = saved
    both = jnp.tensordot(_with_ones(x, 1), slope, [list(range(x.ndim - 1))] * 2)
    return jnp.stack([(slope * row).sum(-1) for row in kernel], -1), both[:-1], both[-1]


_of_few_inputs.defvjp(lambda *x: (_of_few_inputs(*x), x[:2]), _gradients_of_few_inputs)


def _on_cpu(x: Array, kernel: Array, bias: Array) -> Array:
    x = x.astype(kernel.dtype)
    rows = x.reshape(-1, x.shape[-1])
    if len(rows) < _FEW_ROWS:
        return x @ kernel + bias
    return _product(rows, kernel).reshape(*x.shape[:-1], -1) + bias


@jax.custom_vjp
def _product(x: Array, weights: Array) -> Array:
    return x @ weights


def _gradients(saved: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    """The usual ones. XLA's fast CPU kernels refuse `x.T @ slope`, so one of the two is
    transposed in memory first, behind a barrier that keeps XLA from undoing that."""
    x, weights = saved
    kept: Any = jax.lax.optimization_barrier
    small_batch = _SMALL_BATCH * x.size <= weights.size
    of_x = kept(weights @ kept(slope.T)).T if small_batch else slope @ weights.T
    if x.size <= slope.size + _READS * weights.size:
        return of_x, kept(x.T) @ slope
    return of_x, kept(kept(slope.T) @ x).T


_product.defvjp(lambda x, weights: (x @ weights, (x, weights)), _gradients)


def largest(x: Array) -> Array:
    """The maximum over [batch, entity, feature]'s entities, and at least 0."""
    return _largest(x) if for_gpu() and x.shape[1] else x.max(1, initial=0.0)


@jax.custom_vjp
def _largest(x: Array) -> Array:
    return x.max(1, initial=0.0)


def _largest_and_where(x: Array) -> tuple[Array, Any]:
    """Noting the place spares the gradient a pass. Of equal entities, it goes to the first."""
    value, places = _largest(x), jnp.arange(x.shape[1])[:, None]
    return value, (jnp.where(value > 0, x.argmax(1), -1), places)


_largest.defvjp(
    _largest_and_where,
    lambda saved, slope: (jnp.where(saved[0][:, None] == saved[1], slope[:, None], 0),),
)


def patches(images: Array, size: int) -> Array:
    """Every square of that size in [image, row, column, channel], flattened along the last axis.

    One matrix product over these is a convolution. On a CPU, the gradient of XLA's own is many
    times slower inside a scan, and under `vmap` it becomes a grouped one, which is slow on GPUs.
    """
    rows, columns = (length - size + 1 for length in images.shape[1:3])
    if for_gpu():
        corners = itertools.product(range(size), repeat=2)
        return jnp.concatenate([images[:, i : i + rows, j : j + columns] for i, j in corners], -1)
    lines = jnp.concatenate([images[:, :, j : j + columns] for j in range(size)], -1)
    lines = jax.lax.optimization_barrier(lines)  # so that the next step copies whole lines
    return jnp.concatenate([lines[:, i : i + rows] for i in range(size)], -1)


def as_floats(views: Array) -> Array:
    """On a CPU, choosing between two numbers is several times faster than converting a bool."""
    flat = views.reshape(len(views), -1)
    flat = jnp.where(flat, 1.0, 0.0) if views.dtype == bool else flat
    return jnp.asarray(flat, jnp.float32).reshape(views.shape)


def for_layers(views: Array) -> Array:
    """Views as `Dense` and `patches` take them best. A GPU converts them as its product reads."""
    return views if for_gpu() else as_floats(views)
