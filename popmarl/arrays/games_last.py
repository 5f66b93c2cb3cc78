"""For rules that work on many small arrays of floats.

`vmap` puts the axis of games first. But a processor's vector units run along the last axis, and
one of two or four numbers leaves them idle. So such rules are written for arrays that end in an
axis of games, and `games_last` makes an ordinary function of them.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

from popmarl.arrays.batching import unfused
from popmarl.arrays.tuning import for_gpu
from popmarl.arrays.x64 import is_64_bit
from popmarl.core.experience import PyTree

T = TypeVar("T")


def games_last(rule: Callable[..., T]) -> Callable[..., T]:
    """The rule for one game. Each `vmap` around it folds its axis into the rule's last."""
    batched, was_64_bit = custom_vmap(rule), is_64_bit()

    @batched.def_vmap
    def _folded(size: int, is_mapped: list[PyTree], *arguments: PyTree) -> PyTree:
        def fold(x: Array, is_mapped: bool) -> Array:
            x = x if is_mapped else jnp.broadcast_to(x, (size, *x.shape))
            return jax.lax.collapse(jnp.moveaxis(x, 0, -2), x.ndim - 2)

        def unfold(x: Array) -> Array:
            return jnp.moveaxis(x.reshape(*x.shape[:-1], size, x.shape[-1] // size), -2, 0)

        folded = jax.tree.map(fold, list(arguments), list(is_mapped))
        folded = unfused(lambda x: x, folded)  # or each kernel would fold them again
        with jax.enable_x64(was_64_bit):  # a `vmap` of a `jit` comes here much later
            found = batched(*folded)
        return jax.tree.map(unfold, found), jax.tree.map(lambda _: True, found)

    def for_one(*arguments: PyTree) -> Any:
        found = batched(*jax.tree.map(lambda x: jnp.asarray(x)[..., None], arguments))
        return jax.tree.map(lambda x: x[..., 0], found)

    return for_one


def _over(combine: Callable[[Array, Array], Array], x: Array, axis: int = 0) -> Array:
    """A reduction over a short axis, written out, so that it needs no kernel of its own."""
    return functools.reduce(combine, jnp.unstack(x, axis=axis))


total, most, least = (functools.partial(_over, x) for x in (jnp.add, jnp.maximum, jnp.minimum))


def once(x: Array) -> Array:
    """The same finite floats, which a CPU now works out once, and keeps.

    XLA copies arithmetic that it thinks cheap into every kernel that uses the result, and there
    repeats it for every element that it is broadcast to. It never does so with a division. An
    `optimization_barrier` doesn't help, since it is removed before that stage.
    """
    return x if for_gpu() else x / (1 + 0 * x)
