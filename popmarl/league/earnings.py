"""A member's own returns with each slot of an archive: its row of a table that is not zero-sum."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from popmarl.league.archive import Archive, Opponent, by_slot


class Earnings(NamedTuple):
    """Every field is [slot]. Older games count for less, since the member keeps changing."""

    total: Array
    games: Array
    born: Array  # of the snapshot that these games were with

    @classmethod
    def empty(cls, slots: int) -> "Earnings":
        return cls(
            jnp.zeros(slots, jnp.float32),
            jnp.zeros(slots, jnp.float32),
            jnp.zeros(slots, jnp.int32),
        )

    def plus(
        self, archive: Archive, met: Opponent, total: Array, games: Array, decay: float
    ) -> "Earnings":
        """With a round's returns and games, by whom it `met`."""
        kept = jnp.where(self.born == archive.born, jnp.float32(decay), 0)
        total, games = (by_slot(archive, met, x) for x in (total, games))
        return Earnings(kept * self.total + total, kept * self.games + games, archive.born)

    def means(self, archive: Archive) -> Array:
        """NaN where it has no games with the slot's present policy."""
        known = archive.filled & (self.born == archive.born) & (self.games > 0)
        return jnp.where(known, self.total / self.games, jnp.nan)

    def as_win_rates(self, archive: Archive) -> Array:
        """For a matchmaker: near 0 for its worst mean, near 1 for its best, and ½ if unknown.

        As a win rate does, each starts from one game at ½, so that no slot's weight is ever 0.
        """
        means = self.means(archive)
        low, high = jnp.nanmin(means), jnp.nanmax(means)
        scaled = ((means - low) / (high - low) * self.games + 0.5) / (self.games + 1)
        return jnp.where(jnp.isfinite(scaled), scaled, 0.5)
