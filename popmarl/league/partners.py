"""Partners from a pool, who fill some of a member's own team's seats.

An agent that trains only with copies of itself relies on habits that strangers don't share. In
fictitious co-play it trains with a pool of frozen agents, of every level of skill (Strouse et al.,
"Collaborating with Humans without Human Data", 2021).
"""

from dataclasses import dataclass
from typing import Literal

import jax.numpy as jnp
from jax import Array

from popmarl.experience import PyTree
from popmarl.league.archive import Archive, Opponent
from popmarl.league.earnings import Earnings
from popmarl.league.league import systematic_sample
from popmarl.trees import all_finite, take

OWN_POOLS = ("live", "archive")  # which are the team's own. Any other is frozen.
_RANK_POWER = 3  # β in Zhao et al. (2023)


@dataclass(frozen=True)
class Partners:
    team: str
    seats: int
    pool: Literal["live", "archive", "frozen"]
    slots: int  # of the archive that they are drawn from
    favours_worst: bool
    groups: int  # partners that a member meets in a round
    decay: float

    def sample(self, archive: Archive, earnings: Earnings, key: Array) -> Opponent:
        """One member's partners for a round: [group]."""
        allowed = archive.filled & (archive.live | (self.pool != "live"))
        weights = allowed.astype(jnp.float32)
        if self.favours_worst:  # the worst of n has the rank n, and so has one that it hasn't met
            means = earnings.means(archive)
            means = jnp.where(allowed, jnp.where(jnp.isnan(means), -jnp.inf, means), jnp.inf)
            ranks = allowed.sum() - jnp.searchsorted(jnp.sort(means), means, method="sort")
            weights *= ranks.astype(jnp.float32) ** _RANK_POWER
        drawn = systematic_sample(weights, self.groups, key)
        return Opponent(take(archive.policies, drawn), drawn, archive.born[drawn])


def frozen_pool(policies: PyTree, size: int) -> Archive:
    """An archive that never changes, of these policies, [partner]."""
    owners = jnp.arange(size, dtype=jnp.int32)
    never = jnp.zeros_like(owners)
    return Archive(policies, jnp.zeros(size, bool), all_finite(policies, size), never, owners)
