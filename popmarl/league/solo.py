"""The archive of a game for one team, which has no league to keep it."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from popmarl.experience import PyTree
from popmarl.league.archive import Archive, next_slot, open_archive, refresh, snapshot
from popmarl.league.league import Snapshots
from popmarl.trees import all_finite, tile


@dataclass(frozen=True)
class SoloArchive:
    """Members take turns at snapshots. Each one's stay spread over the whole run."""

    population: int
    snapshots: int
    snapshot_rounds: int
    # Whether members need each other's policies. If not, these stay on their own devices.
    holds_live: bool

    @property
    def live_slots(self) -> int:
        return self.population * self.holds_live

    def init(self, policies: PyTree) -> Archive:
        """From the members' first policies, [member]."""
        return open_archive(policies, self.live_slots, self.snapshots)

    def whose_turn(self, now: Array) -> Array:
        return now // self.snapshot_rounds % self.population

    def close_round(
        self, archive: Archive, policies: PyTree, on_turn: PyTree, now: Array
    ) -> tuple[Archive, Snapshots]:
        """Take in every member's policy, [member], and that of the one whose turn it is."""
        if self.holds_live:
            archive = refresh(archive, policies, self.population)
        due = (now % self.snapshot_rounds == 0) & all_finite(on_turn)
        member, slot = self.whose_turn(now), next_slot(archive, now, by_owner=True)
        taken = tile(Snapshots(due, member, slot, jnp.bool(False)), 1)
        return snapshot(archive, on_turn, member, slot, now, due), taken
