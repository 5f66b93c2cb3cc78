"""Torsos, which turn a view into features, and the linear head that reads them."""

import math
from dataclasses import dataclass
from typing import Literal

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from popmarl.settings import Count


class Mlp(nn.Module):
    """Dense layers with ReLU over the flattened view: [batch, ...] to [batch, feature]."""

    hidden: tuple[int, ...]

    @nn.compact
    def __call__(self, views: Array) -> Array:
        x = views.reshape(len(views), -1).astype(jnp.float32)
        for width in self.hidden:
            # ReLU halves the variance, and a gain of √2 restores it.
            x = nn.relu(nn.Dense(width, kernel_init=nn.initializers.orthogonal(math.sqrt(2)))(x))
        return x


class Headed(nn.Module):
    """A torso and a linear head. Views may have any leading axes."""

    torso: nn.Module
    view_shape: tuple[int, ...]
    outputs: int
    gain: float  # the scale of the head's first weights

    @nn.compact
    def __call__(self, views: Array) -> Array:
        leading = views.shape[: views.ndim - len(self.view_shape)]
        features = self.torso(views.reshape(-1, *self.view_shape))
        head = nn.Dense(self.outputs, kernel_init=nn.initializers.orthogonal(self.gain))
        return head(features).reshape(*leading, self.outputs)


@dataclass(frozen=True)
class Network:
    """The `network` setting of a learner."""

    kind: Literal["mlp"] = "mlp"
    hidden: tuple[Count, ...] = (64, 64)

    def build(self, view_shape: tuple[int, ...], outputs: int, gain: float) -> nn.Module:
        return Headed(Mlp(self.hidden), view_shape, outputs, gain)
