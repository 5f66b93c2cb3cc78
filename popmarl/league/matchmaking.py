"""Matchmakers: which of the other team's policies a member should play next."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
from jax import Array

from popmarl.experience import Tree
from popmarl.settings import Share


class Candidates(NamedTuple):
    """The other team's slots, as one member sees them."""

    win_rate: Array  # [slot] the member's own, with a draw as one half; one half if unknown
    games: Array  # [slot] how many games that rate rests on, older ones discounted
    age: Array  # [slot] rounds since a snapshot was taken; 0 for a live member
    live: Array  # [slot] bool
    filled: Array  # [slot] bool. Empty slots are never drawn, whatever their weight.
    member: Array  # the number of the member who asks


@runtime_checkable
class Matchmaker(Protocol):
    """Weighs opponents for one member, once a round. Both methods are pure."""

    def init(self, slots: int) -> Tree:
        """What the matchmaker remembers for one member; `()` if nothing."""
        return ()

    def weigh(self, state: Tree, candidates: Candidates) -> tuple[Array, Tree]:
        """Weights of any scale, [slot], and the new state."""


@dataclass(frozen=True)
class Latest(Matchmaker):
    """Live members only: plain self-play."""

    def weigh(self, state: Tree, candidates: Candidates) -> tuple[Array, Tree]:
        return candidates.live.astype(jnp.float32), state


@dataclass(frozen=True)
class Uniform(Matchmaker):
    """The whole archive alike, live members included: fictitious self-play."""

    def weigh(self, state: Tree, candidates: Candidates) -> tuple[Array, Tree]:
        return candidates.filled.astype(jnp.float32), state


@dataclass(frozen=True)
class Pfsp(Matchmaker):
    """Prioritised fictitious self-play, from AlphaStar (Vinyals et al., 2019).

    With x the win rate, `hard` weighs (1 − x)², and so seeks out the opponents that still win.
    `even` weighs x(1 − x), and so seeks out equals. `live_share` of the draws go to live members
    instead, whatever their weight.
    """

    weighting: Literal["hard", "even"] = "hard"
    live_share: Share = 0.0

    def weigh(self, state: Tree, candidates: Candidates) -> tuple[Array, Tree]:
        x, live = candidates.win_rate, candidates.live
        priority = candidates.filled * ((1 - x) ** 2 if self.weighting == "hard" else x * (1 - x))
        reserved = self.live_share * priority.sum() * live / live.sum()
        return (1 - self.live_share) * priority + reserved, state
