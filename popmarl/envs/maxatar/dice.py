"""Many small draws from one key. `jax.random` would cost more than the rest of a step."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

_GOLDEN = 0x9E3779B9  # 2³² over the golden ratio, whose multiples lie far apart


class Dice:
    """Hashes a key to a fraction of 2³². Each roll takes its next digit, in the die's base.

    Rolls are independent and uniform, to within the product of all their sides over 2³². One key
    gives unrelated dice for each `stream`.
    """

    def __init__(self, key: Array, stream: int) -> None:
        self._rest = jnp.uint32((stream + 1) * _GOLDEN % 2**32)
        for word in jax.random.key_data(key):
            self._rest = _mixed(self._rest ^ word)

    def chance(self, probability: float) -> Array:
        """True with this probability. It uses the dice up."""
        return jnp.less(self._rest >> 1, np.uint32(probability * 2**31))  # 2³² fits no word

    def roll(self, sides: ArrayLike) -> Array:
        """A whole number from 0 to `sides` - 1."""
        base = jnp.asarray(sides).astype(jnp.uint32)
        digit, self._rest = _first_digit(self._rest, base), self._rest * base
        return digit

    def roll_many(self, sides: int, count: int) -> Array:
        """`count` rolls at once."""
        shifted = self._rest * (sides ** np.arange(count)).astype(np.uint32)
        self._rest = self._rest * np.uint32(sides**count)
        return _first_digit(shifted, jnp.uint32(sides))


def _mixed(word: Array) -> Array:
    """MurmurHash3's finaliser: one to one, and each bit flips every bit half of the time."""
    word = (word ^ word >> 16) * np.uint32(0x85EBCA6B)
    word = (word ^ word >> 13) * np.uint32(0xC2B2AE35)
    return word ^ word >> 16


def _first_digit(fraction: Array, base: Array) -> Array:
    """⌊fraction × base / 2³²⌋, in halves so that nothing overflows."""
    high, low = (fraction >> 16) * base, (fraction & 0xFFFF) * base
    return ((high + (low >> 16)) >> 16).astype(jnp.int32)
