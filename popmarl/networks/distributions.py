"""Distributions over actions."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.arrays.data_parallel import draw
from popmarl.spaces.teams import Actions, Box, MultiDiscrete, first_marked

# Low enough that its probability is exactly 0. Minus infinity would make 0 × log 0 a NaN.
_ILLEGAL_SCORE = -1e9
_MAX_UNROLLED = 32  # actions; with more, the loop in `sample` takes too long to compile


def without_illegal(scores: Array, legal: Array | None) -> Array:
    """Logits or Q-values, with those of illegal actions too low ever to be chosen."""
    return scores if legal is None else jnp.where(legal, scores, _ILLEGAL_SCORE)


def best_action(scores: Array, legal: Array | None) -> Array:
    scores = without_illegal(scores, legal)
    best = ~(scores < scores.max(-1, keepdims=True))  # all of them, if one is NaN
    return first_marked(best if legal is None else best & legal)


def of_action(scores: Array, action: Array) -> Array:
    """Each action's own entry of [..., action]. A comparison is faster than a gather."""
    return jnp.where(action[..., None] == jnp.arange(scores.shape[-1]), scores, 0.0).sum(-1)


class Categorical(NamedTuple):
    """A distribution over the legal actions, with any leading axes."""

    log_probs: Array  # [..., action]

    @classmethod
    def over_legal(cls, logits: Array, legal: Array | None) -> "Categorical":
        return cls(jax.nn.log_softmax(without_illegal(logits, legal)))

    def sample(self, key: Array) -> Array:
        """Invert the cumulative distribution: one random number per choice, not per action."""
        probs = jnp.exp(self.log_probs)
        point = 1.0 - draw(jax.random.uniform, key, probs.shape[:-1])  # in (0, 1]
        if probs.shape[-1] > _MAX_UNROLLED:
            # Rounding may leave a sum above the one before it, though its action has no chance.
            sums = jnp.where(probs > 0, probs.cumsum(-1), 0.0)
            return first_marked(sums >= point[..., None] * sums.max(-1, keepdims=True))
        totals = [probs[..., 0]]
        for action in range(1, probs.shape[-1]):
            totals.append(totals[-1] + probs[..., action])
        return sum(
            (total < point * totals[-1] for total in totals),
            start=jnp.zeros(point.shape, jnp.int32),
        )

    def mode(self) -> Array:
        return self.log_probs.argmax(-1)

    def log_prob(self, action: Array) -> Array:
        return of_action(self.log_probs, action)

    def entropy(self) -> Array:
        return -(jnp.exp(self.log_probs) * self.log_probs).sum(-1)

    def kl(self, other: "Categorical") -> Array:
        """KL(self ‖ other): how far this is from another distribution over the same actions."""
        return (jnp.exp(self.log_probs) * (self.log_probs - other.log_probs)).sum(-1)


class MultiCategorical(NamedTuple):
    """Independent distributions, one for each part of an action, [..., part]."""

    parts: tuple[Categorical, ...]

    @property
    def log_probs(self) -> Array:
        """The parts' one after another, as their masks are."""
        return jnp.concatenate([part.log_probs for part in self.parts], -1)

    def sample(self, key: Array) -> Array:
        keys = jax.random.split(key, len(self.parts))
        return jnp.stack(list(map(Categorical.sample, self.parts, keys)), -1)

    def mode(self) -> Array:
        return jnp.stack([part.mode() for part in self.parts], -1)

    def log_prob(self, action: Array) -> Array:
        return jnp.stack([x.log_prob(action[..., n]) for n, x in enumerate(self.parts)]).sum(0)

    def entropy(self) -> Array:
        return jnp.stack([part.entropy() for part in self.parts]).sum(0)

    def kl(self, other: "MultiCategorical") -> Array:
        return jnp.stack(list(map(Categorical.kl, self.parts, other.parts))).sum(0)


class Gaussian(NamedTuple):
    """Independent normal distributions, one for each number of a continuous action."""

    mean: Array  # [..., action]
    log_std: Array

    def sample(self, key: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * draw(jax.random.normal, key, self.mean.shape)

    def mode(self) -> Array:
        return self.mean

    def log_prob(self, action: Array) -> Array:
        distance = (action - self.mean) * jnp.exp(-self.log_std)
        return -(distance**2 / 2 + self.log_std + math.log(2 * math.pi) / 2).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(-1)

    def kl(self, other: "Gaussian") -> Array:
        ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return ((jnp.exp(2 * ratio) + distance**2 - 1) / 2 - ratio).sum(-1)


def even_play(actions: Actions, legal: Array | None) -> Categorical | MultiCategorical | Gaussian:
    """Every legal action alike. A continuous one gets the mean and spread of that, from −1 to 1."""
    if isinstance(actions, Box):
        return Gaussian(jnp.zeros(actions.shape), jnp.full(actions.shape, -math.log(3) / 2))
    assert legal is not None
    masks = actions.split(legal) if isinstance(actions, MultiDiscrete) else [legal]
    parts = tuple(Categorical.over_legal(jnp.zeros(x.shape), x) for x in masks)
    return MultiCategorical(parts) if isinstance(actions, MultiDiscrete) else parts[0]


def epsilon_greedy(q: Array, legal: Array | None, epsilon: Array) -> Categorical:
    """The best legal action, or with probability ε any legal action."""
    best = best_action(q, legal)[..., None] == jnp.arange(q.shape[-1])
    uniform = jnp.exp(Categorical.over_legal(jnp.zeros_like(q), legal).log_probs)
    return Categorical(jnp.log(epsilon * uniform + (1 - epsilon) * best))
