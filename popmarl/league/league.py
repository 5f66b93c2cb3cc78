"""The league between rounds: draw opponents, record results, take snapshots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.batching import take
from popmarl.experience import Tree
from popmarl.league.archive import Archive, next_slot, open_archive, refresh, snapshot
from popmarl.league.matchmaking import Candidates, Matchmaker
from popmarl.league.payoff import Payoff, empty_payoff, fade, forget, record


class LeagueState(NamedTuple):
    archives: tuple[Archive, ...]  # by side
    payoff: Payoff  # with the first side on the rows


class Opponent(NamedTuple):
    """A copy of a slot's policy, which stays as it is when the slot changes."""

    policy: Tree
    slot: Array
    born: Array  # tells this snapshot from a later one in the same slot


class Snapshots(NamedTuple):
    """What a round added to the archives."""

    taken: Array  # bool
    member: Array
    slots: Array  # [side]


@dataclass(frozen=True)
class League:
    """Two sides, 0 and 1, with `population` members each."""

    matchmaker: Matchmaker
    population: int
    snapshots: int
    snapshot_rounds: int  # rounds between snapshots
    groups: int  # opponents that a member meets in a round
    decay: float

    @property
    def slots(self) -> int:
        return self.population + self.snapshots

    def init(self, policies: Sequence[Tree]) -> LeagueState:
        archives = (open_archive(side, self.population, self.snapshots) for side in policies)
        return LeagueState(tuple(archives), empty_payoff(self.slots))

    def draw(
        self, state: LeagueState, side: int, member: Array, matching: Tree, now: Array, key: Array
    ) -> tuple[Opponent, Tree]:
        """One member's opponents, [group], and its matchmaker's new state."""
        rivals, met = state.archives[1 - side], take(state.payoff.seen_by(side), member)
        age = jnp.where(rivals.live, 0, now - rivals.born)
        candidates = Candidates(met.win_rate, met.games, age, rivals.live, rivals.filled, member)
        weights, matching = self.matchmaker.weigh(matching, candidates)

        weights = jnp.where(rivals.filled & (weights > 0), weights, 0.0)
        weights = jnp.where(weights.sum() > 0, weights, rivals.filled)
        slots = jax.random.categorical(key, jnp.log(weights), shape=(self.groups,))
        return Opponent(take(rivals.policies, slots), slots, rivals.born[slots]), matching

    def credit(self, state: LeagueState, side: int, met: Opponent, results: Payoff) -> Payoff:
        """One member's results by opponent, as a row of the table, [rival slot].

        A result against a snapshot that has since been overwritten has no place, and is dropped.
        """
        still_there = state.archives[1 - side].born[met.slot] == met.born
        row = jnp.zeros(self.slots)
        return Payoff(*(row.at[met.slot].add(jnp.where(still_there, x, 0.0)) for x in results))

    def close_round(
        self, state: LeagueState, policies: Sequence[Tree], results: Sequence[Payoff], now: Array
    ) -> tuple[LeagueState, Snapshots]:
        """Take in each side's new policies and results, [member], after `now` rounds."""
        payoff = fade(state.payoff, state.archives[0].live, self.decay)
        for side, result in enumerate(results):
            payoff = record(payoff, side, result)

        turn, early = jnp.divmod(now, self.snapshot_rounds)
        due, member = early == 0, turn % self.population
        archives, slots = [], []
        for side, archive in enumerate(state.archives):
            slot = next_slot(archive, now)
            archives.append(snapshot(refresh(archive, policies[side]), member, slot, now, due))
            payoff = forget(payoff, side, due & (jnp.arange(self.slots) == slot))
            slots.append(slot)
        return LeagueState(tuple(archives), payoff), Snapshots(due, member, jnp.stack(slots))
