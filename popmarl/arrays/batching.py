"""Batching and branching, in ways that stay cheap under `vmap` on a CPU and on a GPU."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.arrays.trees import bytes_of, select, stack, take, tile, zeros_of
from popmarl.arrays.tuning import for_gpu, machine, outweighs_a_launch
from popmarl.core.experience import PyTree
from popmarl.core.field_types import divisors

T = TypeVar("T")

CPU_ROWS = 512  # enough for a matrix product to reach full speed, few enough to stay in cache
_CPU_SEARCHES = 128
_GPU_BYTES = 1 << 32  # enough that launching kernels costs little beside moving them
_ROW = 1024  # numbers, which one block of a GPU's threads sums
_LARGE_BYTES = 1 << 22  # of one item's largest array
_FEW = 8  # numbers, which one thread can combine by itself


def cpu_batch(count: int, rows_each: int) -> int:
    """How many of `count` items to take at once: a divisor that fits a CPU's cache."""
    return max(n for n in divisors(count) if n == 1 or n * rows_each <= CPU_ROWS)


def is_large(items: PyTree) -> bool:
    """Whether each item holds an array like a replay, which is too large to copy in every round."""
    return any(bytes_of(x) // x.shape[0] > _LARGE_BYTES for x in jax.tree.leaves(items))


def items_at_once(items: PyTree, count: int, rows_each: int, bytes_each: int = 0) -> int:
    """Taking turns copies each item out and back, so large ones go all at once.

    A GPU takes turns only to save memory, where the work on each item fills `bytes_each`.
    """
    if is_large(items):
        return count
    if for_gpu():
        return max(n for n in divisors(count) if n == 1 or n * bytes_each <= _GPU_BYTES)
    return cpu_batch(count, rows_each)


def searches_at_once(count: int) -> int:
    """A batch of searches waits for its deepest, and a CPU's cache must hold all of their trees."""
    return count if for_gpu() else max(n for n in divisors(count) if n <= _CPU_SEARCHES)


def map_batches(
    function: Callable[[PyTree], T], items: PyTree, rows_each: int, bytes_each: int = 0
) -> T:
    """`vmap(function)(items)`, taking only some items at once."""
    count = len(jax.tree.leaves(items)[0])
    return map_in_turns(function, items, items_at_once(items, count, rows_each, bytes_each))


def map_in_turns(function: Callable[[PyTree], T], items: PyTree, at_once: int) -> T:
    """`vmap(function)(items)`, taking so many items at once."""
    count = len(jax.tree.leaves(items)[0])
    if count == 1:
        return tile(function(take(items, 0)), 1)
    if at_once == count:
        return jax.vmap(function)(items)
    mapped: T = jax.lax.map(function, items, batch_size=at_once if at_once > 1 else None)
    return mapped


def map_all(function: Callable[..., T], *items: PyTree) -> T:
    """`vmap(function)(*items)`, but a single item goes through `function` as it is."""
    return map_in_turns(lambda own: function(*own), items, len(jax.tree.leaves(items)[0]))


def for_each(function: Callable[[PyTree], Array], trees: Sequence[PyTree]) -> Array:
    """`function` of each tree, stacked. A GPU stacks the trees, and so takes them all at once."""
    if for_gpu():
        return jax.vmap(function)(stack(trees))
    return jnp.stack([function(tree) for tree in trees])


def one_by_one(function: Callable[..., T], *arguments: PyTree) -> T:
    """`function(*arguments)`, on a CPU a loop under `vmap`. Use it around linear algebra.

    On a CPU, JAX 0.10 hands a batch of factorisations to its pool of threads and waits, on a thread
    of that pool. When every core is a device and does so, the process hangs.
    """
    if not machine().is_cpu:
        return function(*arguments)
    result: T = jax.custom_batching.sequential_vmap(function)(*arguments)
    return result


def reduce_few(operation: Any, x: Array) -> Array:
    """With a ufunc, over the last axis. A GPU spells out a short one, which so needs no kernel."""
    if for_gpu() and 0 < x.shape[-1] <= _FEW:
        return cast(Array, functools.reduce(operation, jnp.moveaxis(x, -1, 0)))
    return cast(Array, operation.reduce(x, axis=-1))


def sum_of_squares(tree: PyTree) -> Array:
    """Over all leaves. Each sum is a kernel, so a GPU first joins the small ones."""
    leaves = jax.tree.leaves(tree)
    if for_gpu() and (small := [x.ravel() for x in leaves if not outweighs_a_launch(x.size)]):
        filling = jnp.zeros(-sum(map(len, small)) % _ROW)
        rows = jnp.square(jnp.concatenate([*small, filling]).reshape(-1, _ROW)).sum(1)
        large = (jnp.square(x).sum() for x in leaves if outweighs_a_launch(x.size))
        return jnp.asarray(sum(large, jax.lax.optimization_barrier(rows).sum()))
    return jnp.asarray(sum(jnp.square(x).sum() for x in leaves))


def if_any(flags: Array, work: Callable[[], T], otherwise: T) -> T:
    """Skip `work` when no flag is set, and give `otherwise` in its place.

    A plain `cond` on a batched flag runs both branches. This one asks whether a flag is set
    anywhere in any enclosing `vmap`, so it remains a real branch. The price is that `work` may
    run for a neighbour's sake: it must change nothing where its own flags are clear.
    """
    result: T = jax.lax.cond(anywhere(flags), work, lambda: otherwise)
    return result


def only_if(flags: Array, work: Callable[[], T], otherwise: T) -> T:
    """`if_any` for any `work`. What it gives for a neighbour's sake is thrown away."""
    return if_any(flags, lambda: select(flags.any(), work(), otherwise), otherwise)


def skippable(flags: Array, work: Callable[[], T], otherwise: T) -> T:
    """`if_any` for work that is cheap or seldom skipped. A GPU does it, as a branch costs more."""
    return work() if for_gpu() else if_any(flags, work, otherwise)


def when(due: Array, work: Callable[[], T], otherwise: T) -> T:
    """`work()` if it is `due`, and else `otherwise`."""
    return skippable(due, lambda: select(due, work(), otherwise), otherwise)


def unfused(function: Callable[[PyTree], T], argument: PyTree) -> T:
    """`function(argument)`, which a CPU's compiler can't merge with the work before or after it.

    Merged into a large loop, a cheap input may be computed anew for every element. XLA removes
    an optimisation barrier before it merges, but a branch stays.
    """
    if not machine().is_cpu:
        return function(argument)
    always = jax.lax.optimization_barrier(True)
    result: T = jax.lax.cond(always, function, lambda x: zeros_of(function, x), argument)
    return result


@jax.custom_batching.custom_vmap
def anywhere(flags: Array) -> Array:
    """Whether a flag is set, here or elsewhere in any enclosing `vmap`."""
    return flags.any()


@anywhere.def_vmap
def _anywhere_in_batch(_size: int, _batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return anywhere(flags), False
