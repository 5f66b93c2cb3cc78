"""Loops, laid out for the machine. On a GPU, every array that a turn writes costs a kernel."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.batching import is_key, select, zeros_of
from popmarl.experience import Tree
from popmarl.tuning import for_gpu

T = TypeVar("T")

_SMALL = 1 << 14  # numbers. A larger array takes longer to copy than a kernel to launch.
_STEPS_PER_CHECK = 4
_WORDS = (np.float32, np.int32, np.uint32)


def scan(step: Callable[[T, Tree], tuple[T, Tree]], carry: T, items: Tree) -> tuple[T, Tree]:
    """`lax.scan`. On a GPU, a turn writes all of its small results as one array."""
    if not for_gpu():
        return jax.lax.scan(step, carry, items)
    first = jax.tree.map(lambda x: x[0], items)
    if len(jax.tree.leaves(items)[0]) == 1:
        carry, result = step(carry, first)
        return carry, jax.tree.map(lambda x: x[None], result)
    once = jax.jit(step)  # traced once, for its shapes and for the loop
    blank = zeros_of(once, carry, first)[1]
    carried, results = _Packing(carry), _Packing(blank)

    def packed_step(packed: tuple[Array, list[Array]], item: Tree) -> tuple[Tree, Tree]:
        carry, result = once(carried.unpack(*packed), item)
        (words, rest), (new_words, new_rest) = carried.pack(carry), results.pack(result)
        words = _joined([*words, *new_words])
        return (words, rest), (words[carried.size :], new_rest)

    words, rest = carried.pack(carry)
    start = (_joined([*words, *results.pack(blank)[0]]), rest)
    end, stacked = jax.lax.scan(packed_step, start, items)
    return carried.unpack(*end), results.unpack(*stacked)


def repeat(step: Callable[[T], T], carry: T, times: int) -> T:
    return scan(lambda carry, _: (step(carry), None), carry, jnp.arange(times))[0]


def while_any(goes_on: Callable[[T], Array], step: Callable[[T], T], carry: T) -> T:
    """`step` until no entry `goes_on`. It must leave finished entries alone, while others go on.

    The host waits for a GPU at every check, so there it checks only after several steps.
    """

    def several(carry: T) -> T:
        return repeat(lambda x: select(goes_on(x), step(x), x), carry, _STEPS_PER_CHECK)

    body = several if for_gpu() else step
    ended: T = jax.lax.while_loop(lambda carry: goes_on(carry).any(), body, carry)
    return ended


def history(step: Callable[[T, Tree], T], carry: T, items: Tree) -> T:
    """The carry after each turn of a loop, [turn]. All of its small arrays are written as one."""
    if len(jax.tree.leaves(items)[0]) == 1:
        only = step(carry, jax.tree.map(lambda x: x[0], items))
        stacked: T = jax.tree.map(lambda x: x[None], only)
        return stacked
    packing = _Packing(carry)

    def pack(carry: T) -> tuple[Array, list[Array]]:
        words, rest = packing.pack(carry)
        return _joined(words), rest

    def packed_step(packed: tuple[Array, list[Array]], item: Tree) -> tuple[Tree, Tree]:
        packed = pack(step(packing.unpack(*packed), item))
        return packed, packed

    carries: T = packing.unpack(*jax.lax.scan(packed_step, pack(carry), items)[1])
    return carries


def recurrence(added: Array, kept: Array, reverse: bool = False) -> Array:
    """xₜ = addedₜ + keptₜ xₜ₋₁ along the first axis, from 0. In `reverse`, xₜ₊₁ comes first.

    A GPU doubles the stretch of time that each entry covers until it covers all of it, and so
    needs about log₂ of the steps.
    """
    if not for_gpu():

        def advance(x: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            x = step[0] + step[1] * x
            return x, x

        return jax.lax.scan(advance, jnp.zeros_like(added[0]), (added, kept), reverse=reverse)[1]

    def before(x: Array, steps: int) -> Array:
        shift = (-steps, steps, 0) if reverse else (steps, -steps, 0)
        return jax.lax.pad(x, jnp.zeros((), x.dtype), [shift] + [(0, 0, 0)] * (x.ndim - 1))

    for doubling in range((len(added) - 1).bit_length()):
        added, kept = added + kept * before(added, 2**doubling), kept * before(kept, 2**doubling)
    return added


class _Packing:
    """How the small leaves of trees like this one lie in one array of 32-bit words."""

    def __init__(self, tree: Tree) -> None:
        leaves, self._structure = jax.tree.flatten(tree)
        self._kinds = [jax.typeof(leaf) for leaf in leaves]
        self.size = sum(math.prod(kind.shape) for kind in self._kinds if _is_small(kind))

    def pack(self, tree: Tree) -> tuple[list[Array], list[Array]]:
        """The words of each small leaf, and the other leaves as they are."""
        words, rest = [], []
        for kind, leaf in zip(self._kinds, self._structure.flatten_up_to(tree), strict=True):
            if not _is_small(kind):
                rest.append(leaf)
            elif kind.dtype == bool:
                words.append(jnp.ravel(leaf).astype(jnp.uint32))
            else:
                words.append(jnp.ravel(leaf).astype(kind.dtype).view(jnp.uint32))
        return words, rest

    def unpack(self, words: Array, rest: list[Array]) -> Any:
        """The tree, with any leading axes that the words have."""
        leaves, others, start = [], iter(rest), 0
        for kind in self._kinds:
            if not _is_small(kind):
                leaves.append(next(others))
                continue
            own = jax.lax.slice_in_dim(words, start, start := start + kind.size, axis=-1)
            own = own.reshape(words.shape[:-1] + kind.shape)
            leaves.append(own != 0 if kind.dtype == bool else own.view(kind.dtype))
        return self._structure.unflatten(leaves)


def _is_small(kind: Any) -> bool:
    """Matrices of floats stay out: a product would first have to copy them back."""
    if is_key(kind) or not 0 < kind.size <= _SMALL or kind.dtype not in (bool, *_WORDS):
        return False
    return bool(kind.dtype != np.float32 or kind.ndim < 2 or kind.shape[-1] <= 8)


def _joined(words: list[Array]) -> Array:
    """The barrier keeps XLA from taking them apart again."""
    joined: Array = jax.lax.optimization_barrier(
        jnp.concatenate([jnp.zeros(0, jnp.uint32), *words])
    )
    return joined
