"""Whole networks: a torso, and a head that reads its features. Inputs may have any leading axes."""

from typing import TYPE_CHECKING

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from popmarl.core.experience import PyTree
from popmarl.networks.distributions import Categorical, Gaussian, MultiCategorical
from popmarl.networks.layers import Dense
from popmarl.networks.memory import Gru, SequenceMask
from popmarl.networks.torsos import Torso, features, scaled, torso_for
from popmarl.spaces.teams import Actions, Box, Discrete, MultiDiscrete, View, leading_axes, width

POLICY_GAIN = 0.01  # small first outputs, so that a policy starts out undecided


class Network(nn.Module):
    """A torso and a linear head. `extra_input` is a second input, such as the action of Q(s, a)."""

    torso: Torso
    view: View
    outputs: int
    gain: float = 1.0  # the scale of the head's first weights
    layer_norm: bool = False

    @nn.compact
    def __call__(self, views: PyTree, extra_input: Array | None = None) -> Array:
        views = scaled(self.torso, views, self.view)
        if (
            extra_input is not None
            and isinstance(self.view, Box)
            and len(self.view.shape) == 1
            and not self.view.entities
        ):
            views, extra_input = jnp.concatenate([views, extra_input], -1), None
        x = _features(self.torso, views, self.view, self.layer_norm)
        if extra_input is not None:  # it can't join a picture or entities, so it joins the features
            x = nn.relu(nn.Dense(x.shape[-1], name="joined")(jnp.concatenate([x, extra_input], -1)))
        return _head(self.outputs, self.gain)(x)

    if TYPE_CHECKING:  # Flax's own may give anything

        def apply(  # type: ignore[override]
            self, params: PyTree, views: PyTree, extra_input: Array | None = None
        ) -> Array: ...


def critic_network(torso: Torso, view: View, outputs: int = 1) -> Network:
    """A critic's view may be of another kind than the policy's, for which the torso was chosen."""
    return Network(torso_for(torso, view), view, outputs)


class RecurrentNetwork(nn.Module):
    """A torso, a GRU if it has memory, and a linear head."""

    torso: Torso
    view: View
    outputs: int
    memory_size: int = 0
    layer_norm: bool = False

    @nn.compact
    def __call__(
        self, views: PyTree, memory: PyTree, along: SequenceMask | None = None
    ) -> tuple[Array, PyTree]:
        """The outputs, and the memory after the view. With `along`, the first axis is time."""
        x = _features(self.torso, scaled(self.torso, views, self.view), self.view, self.layer_norm)
        x, memory = _with_memory(self.memory_size, x, memory, along)
        return _head(self.outputs, 1.0)(x), memory

    if TYPE_CHECKING:

        def apply(  # type: ignore[override]
            self, params: PyTree, views: PyTree, memory: PyTree, along: SequenceMask | None = None
        ) -> tuple[Array, PyTree]: ...


class Actor(nn.Module):
    """π(·|s): a distribution over any kind of action, through a GRU if it has memory."""

    torso: Torso
    view: View
    actions: Actions
    memory_size: int = 0

    @nn.compact
    def __call__(
        self,
        views: PyTree,
        legal: Array | None,
        memory: PyTree = (),
        along: SequenceMask | None = None,
    ) -> tuple[Categorical | MultiCategorical | Gaussian, PyTree]:
        """The distribution, and the memory after the view. With `along`, the first axis is time."""
        x = _features(self.torso, scaled(self.torso, views, self.view), self.view)
        x, memory = _with_memory(self.memory_size, x, memory, along)
        if isinstance(self.actions, MultiDiscrete):
            assert legal is not None
            parts = map(self.actions.split, (_head(width(self.actions), POLICY_GAIN)(x), legal))
            return MultiCategorical(tuple(map(Categorical.over_legal, *parts))), memory
        if isinstance(self.actions, Discrete):
            return Categorical.over_legal(_head(self.actions.size, POLICY_GAIN)(x), legal), memory
        (size,) = self.actions.shape
        log_std = self.param("log_std", nn.initializers.constant(-0.5), (size,))
        mean = _head(size, POLICY_GAIN)(x)
        return Gaussian(mean, jnp.broadcast_to(log_std, mean.shape)), memory


def _with_memory(
    size: int, x: Array, memory: PyTree, along: SequenceMask | None
) -> tuple[Array, PyTree]:
    if not size:
        return x, memory
    memory = Gru(size)(x, memory, along)
    return jnp.concatenate([x, memory], -1), memory


def _features(torso: Torso, views: PyTree, space: View, layer_norm: bool = False) -> Array:
    leading = leading_axes(space, views)
    rows = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(leading) :]), views)
    found = features(torso, rows, space, layer_norm)
    return found.reshape(*leading, found.shape[-1])


def _head(outputs: int, gain: float) -> Dense:
    return Dense(outputs, gain, name="head")
