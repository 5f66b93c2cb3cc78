"""Muon's step (Jordan et al., 2024): Nesterov momentum, made orthogonal for each matrix.

A matrix U S Vᵀ becomes about U Vᵀ, so that the step is equally long in all of its directions. Five
Newton-Schulz iterations X ← (aI + bA + cA²)X, with A = XXᵀ, do that with products alone.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from popmarl.arrays.data_parallel import map_once
from popmarl.arrays.tuning import for_gpu, outweighs_a_launch
from popmarl.core.experience import PyTree

_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # a, b and c
_ITERATIONS = 5
_TINY = 1e-8
_SMALL_PADDING = 2048  # numbers that a matrix may always grow by, to share another's kernels
_PASSES = 8  # over those numbers in one kernel, counting its squares and its arithmetic


class MuonState(NamedTuple):
    count: Array  # type: ignore[assignment]  # these names are in checkpoints
    mu: PyTree  # the momentum
    ns_coeffs: Array


def scale_by_muon(momentum: float) -> optax.GradientTransformation:
    """For a tree of matrices [input, output]. It steps as Optax's does, in fewer kernels."""

    def init(params: PyTree) -> MuonState:
        return MuonState(jnp.int32(0), optax.tree.zeros_like(params), jnp.array(_COEFFICIENTS))

    def update(grads: PyTree, state: MuonState, params: PyTree = None) -> tuple[PyTree, MuonState]:
        count = optax.safe_increment(state.count)
        mu = optax.tree.update_moment(grads, state.mu, momentum, 1)
        ahead = optax.tree.update_moment(
            optax.tree.bias_correction(grads, momentum, count),
            optax.tree.bias_correction(mu, momentum, optax.safe_increment(count)),
            momentum,
            1,
        )
        matrices, structure = jax.tree.flatten(ahead)
        steps = [
            x * math.sqrt(max(1, x.shape[1] / x.shape[0]))
            for x in _all_orthogonal(matrices, state.ns_coeffs)
        ]
        return jax.tree.unflatten(structure, steps), MuonState(count, mu, state.ns_coeffs)

    return optax.GradientTransformation(init, update)


@jax.jit  # traced once for each shape
def _orthogonal(x: Array, coefficients: Array) -> Array:
    """For a matrix with no more rows than columns, so that A is the smaller square."""
    a, b, c = coefficients

    def iterate(_: Array, x: Array) -> Array:
        square = x @ x.T
        return jnp.matmul(a * jnp.eye(len(x)) + b * square + c * (square @ square), x)

    x /= jnp.linalg.norm(x) + _TINY
    return jnp.asarray(jax.lax.fori_loop(0, _ITERATIONS, iterate, x, unroll=for_gpu()))


def _all_orthogonal(matrices: list[Array], coefficients: Array) -> list[Array]:
    """A GPU stacks small matrices of about one shape. The zeros that fill them up stay zeros.

    On a CPU, a member's devices share the matrices out. That takes branches, which a GPU avoids.
    """
    wide = [x.T if x.shape[0] > x.shape[1] else x for x in matrices]
    shapes = {
        n: x.shape for n, x in enumerate(wide) if for_gpu() and not outweighs_a_launch(x.size)
    }
    if for_gpu():
        wide = [x if n in shapes else _orthogonal(x, coefficients) for n, x in enumerate(wide)]
    else:
        wide = map_once(lambda x: _orthogonal(x, coefficients), wide)
    for (rows, columns), places in _stacks(shapes).items():
        filled = (
            jnp.pad(wide[n], ((0, rows - shapes[n][0]), (0, columns - shapes[n][1])))
            for n in places
        )
        stack = jax.vmap(_orthogonal, (0, None))(jnp.stack([*filled]), coefficients)
        for n, x in zip(places, stack, strict=True):
            wide[n] = x[: shapes[n][0], : shapes[n][1]]
    return [y if x.shape == y.shape else y.T for x, y in zip(matrices, wide, strict=True)]


def _is_worth(padding: int) -> bool:
    return padding <= _SMALL_PADDING or not outweighs_a_launch(_PASSES * padding)


def _stacks(shapes: dict[int, tuple[int, ...]]) -> dict[tuple[int, ...], list[int]]:
    """The places of the shapes, by the one that they are filled up to."""
    stacks: dict[tuple[int, ...], list[int]] = {}
    for place, shape in sorted(shapes.items(), key=lambda x: -math.prod(x[1])):
        fitting = (
            larger
            for larger in stacks
            if larger[0] >= shape[0] and larger[1] >= shape[1]
            if _is_worth(math.prod(larger) - math.prod(shape))
        )
        stacks.setdefault(next(fitting, shape), []).append(place)
    return stacks
