"""A dense layer, and the patches that make a convolution one. Both are arranged for speed."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from popmarl.tuning import for_gpu

_READS = 3  # of a gradient by an optimiser, each of which would transpose it anew
_SMALL_BATCH = 4  # times smaller than the weights, it is cheaper to transpose than they are
_FEW_ROWS = 32  # with fewer, the order of a product makes no difference


def dense(width: int, gain: float, name: str | None = None, dtype: str | None = None) -> nn.Dense:
    """A layer whose first weights are orthogonal, times `gain`. It computes in `dtype`."""
    first = nn.initializers.orthogonal(gain)
    return nn.Dense(width, kernel_init=first, name=name, dtype=dtype, dot_general=_dot_general)


def _dot_general(x: Array, weights: Array, *_: Any, **__: Any) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    if for_gpu() or len(rows) < _FEW_ROWS:
        return x @ weights
    return _product(rows, weights).reshape(*x.shape[:-1], -1)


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


def patches(images: Array, size: int) -> Array:
    """Every square of that size in [image, row, column, channel], flattened along the last axis.

    One matrix product over these is a convolution. On a CPU, the gradient of XLA's own is many
    times slower inside a scan, and under `vmap` it becomes a grouped one, which is slow on GPUs.
    """
    rows, columns = (length - size + 1 for length in images.shape[1:3])
    lines = jnp.concatenate([images[:, :, j : j + columns] for j in range(size)], -1)
    lines = jax.lax.optimization_barrier(lines)  # so that the next step copies whole lines
    return jnp.concatenate([lines[:, i : i + rows] for i in range(size)], -1)


def as_floats(views: Array) -> Array:
    """On a CPU, choosing between two numbers is several times faster than converting a bool."""
    chosen = views.dtype == bool and not for_gpu()  # a GPU converts as its product reads them
    return jnp.asarray(jnp.where(views, 1.0, 0.0) if chosen else views, jnp.float32)
