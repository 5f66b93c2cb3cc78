"""Distributions over actions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

# Low enough that its probability is exactly 0. Minus infinity would make 0 × log 0 a NaN.
_ILLEGAL_LOGIT = -1e9
_MAX_UNROLLED = 32  # actions; with more, the loop in `sample` takes too long to compile


class Categorical(NamedTuple):
    """A distribution over the legal actions, with any leading axes."""

    log_probs: Array  # [..., action]

    @classmethod
    def over_legal(cls, logits: Array, legal: Array) -> "Categorical":
        return cls(jax.nn.log_softmax(jnp.where(legal, logits, _ILLEGAL_LOGIT)))

    def sample(self, key: Array) -> Array:
        """Invert the cumulative distribution: one random number per choice, not per action."""
        if self.log_probs.shape[-1] > _MAX_UNROLLED:
            return jax.random.categorical(key, self.log_probs)
        probs = jnp.exp(self.log_probs)
        draw = 1.0 - jax.random.uniform(key, probs.shape[:-1])  # in (0, 1]
        totals = [probs[..., 0]]
        for action in range(1, probs.shape[-1]):
            totals.append(totals[-1] + probs[..., action])
        return sum(
            (total < draw * totals[-1] for total in totals), start=jnp.zeros(draw.shape, jnp.int32)
        )

    def mode(self) -> Array:
        return self.log_probs.argmax(-1)

    def log_prob(self, action: Array) -> Array:
        chosen = action[..., None] == jnp.arange(self.log_probs.shape[-1])
        return jnp.where(chosen, self.log_probs, 0.0).sum(-1)

    def entropy(self) -> Array:
        return -(jnp.exp(self.log_probs) * self.log_probs).sum(-1)
