"""The optimisers that the `optimizer` setting names."""

from typing import Literal, TypeAlias

import optax
from jax.typing import ArrayLike

OptimizerName: TypeAlias = Literal["adam", "rmsprop", "muon"]

_OPTIMIZERS = {"adam": optax.adam, "rmsprop": optax.rmsprop, "muon": optax.contrib.muon}


def make_optimizer(
    name: OptimizerName, learning_rate: ArrayLike = 0.0, max_grad_norm: ArrayLike = 1.0
) -> optax.GradientTransformation:
    """Clip the gradient's norm, then step. The optimiser's state depends on `name` alone."""
    return optax.chain(optax.clip_by_global_norm(max_grad_norm), _OPTIMIZERS[name](learning_rate))
