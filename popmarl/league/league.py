"""The league between rounds: draw opponents, record results, take snapshots."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.errors import UserError
from popmarl.experience import PyTree
from popmarl.hooks import implements
from popmarl.league.archive import (
    Archive,
    Opponent,
    by_slot,
    next_slot,
    open_archive,
    refresh,
    snapshot,
)
from popmarl.league.earnings import Earnings
from popmarl.league.ladder import Ladder, empty_ladder
from popmarl.league.matchmaking import Candidates, Matchmaker, ranked
from popmarl.league.payoff import Payoff, decayed, empty_payoff, forget
from popmarl.trees import take
from popmarl.tuning import full_precision


class LeagueState(NamedTuple):
    archives: tuple[Archive, ...]  # by side
    payoff: Payoff  # in blocks, with the earlier side of each pair on the rows
    new_wins: Array  # [side, member, rival × slot] in the last round
    last_snapshot: Array  # [side, member] the round after which it was taken, or it began anew
    ladder: Ladder  # which only the logs read


class Snapshots(NamedTuple):
    """What a round added to the archives: [side]."""

    taken: Array  # bool
    member: Array
    slot: Array
    reset: Array  # bool: the member then goes back to its first weights


def systematic_sample(weights: Array, count: int, key: Array) -> Array:
    """`count` slots, evenly spaced round a wheel on which each has an arc as long as its weight.

    Every draw follows the weights, and neighbouring slots get their joint share to within one
    draw. So live members who have one group's worth of weight always get a group.
    """
    # Rounding may leave a sum just above the one before it, though its slot has no weight.
    ends = jax.lax.cummax(jnp.where(weights > 0, jnp.cumsum(weights), 0.0))
    first = jax.random.categorical(key, jnp.log(weights))
    start = ends[first] - weights[first] * jax.random.uniform(jax.random.fold_in(key, 1))
    points = (start + ends[-1] * jnp.arange(1, count) / count) % ends[-1]
    others = jnp.minimum((points[:, None] >= ends).sum(-1), ends.argmax())
    return jnp.concatenate([first[None], others]).astype(first.dtype)


@dataclass(frozen=True)
class League:
    """A side of `population` members for each team, or one `symmetric` side that plays them all.

    A side's *rivals* are the other teams, numbered from the one after it.
    """

    matchmaker: Matchmaker
    population: int
    snapshots: int
    snapshot_rounds: int  # rounds between snapshots
    groups: int  # opponents that a member meets in a round
    decay: float
    symmetric: bool = False
    fixed: tuple[str, ...] = ()  # the players that have the last groups to themselves
    teams: int = 2
    competitive: bool = True  # if not, members go by their own returns, and nobody is rated

    @property
    def slots(self) -> int:
        return self.population + self.snapshots

    @property
    def sides(self) -> int:
        return 1 if self.symmetric else self.teams

    @property
    def rivals(self) -> range:
        return range(self.teams - 1)

    @property
    def blocks(self) -> list[tuple[int, int]]:
        """The pairs of sides in the payoff table. A symmetric side stands in it twice."""
        return list(itertools.combinations(range(max(self.sides, 2)), 2))

    @property
    def resets_members(self) -> bool:
        return implements(self.matchmaker, Matchmaker.review)

    def side_of(self, side: int, rival: int) -> int:
        """Where that rival of a side stands in the payoff table."""
        return 1 if self.symmetric else (side + 1 + rival) % self.teams

    def archive(self, state: LeagueState, side: int) -> Archive:
        return state.archives[side % self.sides]

    def table(self, state: LeagueState, side: int, rival: int) -> Payoff:
        return state.payoff.block(side, self.side_of(side, rival), self.slots)

    def no_games(self) -> Payoff:
        return empty_payoff(self.slots, max(self.sides, 2))

    def init(self, policies: Sequence[PyTree]) -> LeagueState:
        archives = (open_archive(side, self.population, self.snapshots) for side in policies)
        members = (self.sides, self.population)
        no_wins = jnp.zeros((*members, len(self.rivals) * self.slots), jnp.float32)
        never, ladder = jnp.zeros(members, jnp.int32), empty_ladder(*members, self.snapshots)
        return LeagueState(tuple(archives), self.no_games(), no_wins, never, ladder)

    def candidates(
        self, state: LeagueState, side: int, member: Array, now: Array, rival: int = 0
    ) -> Candidates:
        rivals, table = (
            self.archive(state, self.side_of(side, rival)),
            self.table(state, side, rival),
        )
        return Candidates(
            win_rate=take(table, member).win_rate,
            games=table.games[member],
            new_wins=state.new_wins[side, member].reshape(-1, self.slots)[rival],
            age=jnp.where(rivals.live, 0, now - rivals.born),
            live=rivals.live,
            filled=rivals.filled,
            owner=rivals.owner,
            member=member,
            team_win_rates=table.win_rate,
            team_games=table.games,
        )

    def sample_opponents(
        self,
        state: LeagueState,
        side: int,
        member: Array,
        matching: PyTree,
        now: Array,
        key: Array,
        rival: int = 0,
        earnings: Earnings | None = None,
    ) -> tuple[Opponent, PyTree]:
        """One member's opponents from one rival, [group], and its matchmaker's new state."""
        rivals, fixed = self.archive(state, self.side_of(side, rival)), len(self.fixed)
        candidates = self.candidates(state, side, member, now, rival)
        if earnings:
            candidates = candidates._replace(win_rate=earnings.as_win_rates(rivals))
        weighed = self.matchmaker.weigh(matching, candidates)
        if not (isinstance(weighed, tuple) and len(weighed) == 2):
            raise UserError("The matchmaker's weigh must give a pair. Return (weights, state).")
        weights, matching = weighed
        weights = jnp.where(rivals.filled & (weights > 0), weights, 0.0)
        weights = jnp.where(weights.sum() > 0, weights, rivals.filled)
        drawn = systematic_sample(weights, self.groups - fixed, key)
        held = jnp.pad(drawn, (0, fixed))
        slots = jnp.concatenate([drawn, self.slots + jnp.arange(fixed)])
        return Opponent(take(rivals.policies, held), slots, rivals.born[held]), matching

    def results_by_slot(
        self, state: LeagueState, side: int, met: Opponent, results: Payoff, rival: int = 0
    ) -> Payoff:
        """One member's results by opponent, as a row of the table, [rival slot]."""
        rivals = self.archive(state, self.side_of(side, rival))
        return Payoff(*(by_slot(rivals, met, x) for x in results))

    def record(self, payoff: Payoff, games: Payoff) -> Payoff:
        """Add a whole table of games, in the blocks of `payoff`."""
        payoff = payoff.plus(games)
        return payoff.plus(games.turned()) if self.symmetric else payoff

    def forget(self, payoff: Payoff, side: int, slots: Array) -> Payoff:
        """Clear all that is known of the marked slots, [slot], of one side."""
        payoff = forget(payoff, side, slots)
        return forget(payoff, 1, slots) if self.symmetric else payoff

    def close_round(
        self,
        state: LeagueState,
        policies: Sequence[PyTree],
        results: Sequence[Payoff],
        now: Array,
        key: Array,
    ) -> tuple[LeagueState, Snapshots]:
        """Take in each side's new policies and results, [member], after `now` rounds."""
        payoff = decayed(state.payoff, state.archives[0].live, self.decay)
        for side, result in enumerate(results):
            rows = Payoff(*(jnp.pad(x, ((0, self.snapshots), (0, 0))) for x in result))
            for rival in self.rivals:
                own = Payoff(*(x[:, rival * self.slots : (rival + 1) * self.slots] for x in rows))
                payoff = payoff.plus_block(side, self.side_of(side, rival), own)
                payoff = payoff.plus(own.turned()) if self.symmetric else payoff
        archives = [
            refresh(*x, self.population) for x in zip(state.archives, policies, strict=True)
        ]
        for side, archive in enumerate(archives):
            payoff = self.forget(payoff, side, archive.live & ~archive.filled)
        new_wins = jnp.stack([x.wins for x in results])
        state = state._replace(archives=tuple(archives), payoff=payoff, new_wins=new_wins)

        last = state.last_snapshot
        keys = jax.random.split(key, self.sides)
        chosen = [self._choose(state, side, now, keys[side]) for side in range(self.sides)]
        for side, (taken, member, slot, _) in enumerate(chosen):
            policy = take(archives[side].policies, member)
            archives[side] = snapshot(archives[side], policy, member, slot, now, taken)
            payoff = self.forget(payoff, side, taken & (jnp.arange(self.slots) == slot))
            last = last.at[side, member].max(jnp.where(taken, now, 0))
        state = state._replace(archives=tuple(archives), payoff=payoff, last_snapshot=last)
        return state, Snapshots(*map(jnp.stack, zip(*chosen, strict=True)))

    def replace_members(
        self, state: LeagueState, side: int, policies: PyTree, new: Array, now: Array
    ) -> LeagueState:
        """Take in a side's policies after the `new` members, [member], got other weights.

        An exploiter's time starts again with them. A ranked member's doesn't, or one that PBT
        keeps replacing would never be snapshotted.
        """
        archives, slots = list(state.archives), jnp.pad(new, (0, self.snapshots))
        renewed = refresh(archives[side], policies, self.population)
        filled = jnp.where(slots, renewed.filled, archives[side].filled)  # others may have diverged
        archives[side] = renewed._replace(filled=filled)
        payoff = self.forget(state.payoff, side, slots)
        anew = new & ~ranked(self.matchmaker, self.population)
        last = state.last_snapshot.at[side].max(jnp.where(anew, now, 0))
        return state._replace(archives=tuple(archives), payoff=payoff, last_snapshot=last)

    @full_precision("matchmaker")
    def _choose(self, state: LeagueState, side: int, now: Array, key: Array) -> Snapshots:
        """Whether one side takes a snapshot, of whom, and into which slot."""
        played = None
        if self.matchmaker.evicts_least_played:
            tables = [self.table(state, side, rival).games for rival in self.rivals]
            played = jnp.hstack([games[:, : self.population] for games in tables]).sum(-1)
        slot, finite = next_slot(state.archives[side], now, played), state.archives[side].filled
        if not self.resets_members:
            turn, early = jnp.divmod(now, self.snapshot_rounds)
            member = turn % self.population
            return Snapshots((early == 0) & finite[member], member, slot, jnp.bool(False))

        members, waited = jnp.arange(self.population), now - state.last_snapshot[side]
        due, keys = waited >= self.snapshot_rounds, jax.random.split(key, len(members))

        def review(rival: int) -> tuple[Array, Array]:
            seen = jax.vmap(lambda x: self.candidates(state, side, x, now, rival))(members)
            return jax.vmap(self.matchmaker.review)(seen, waited, due, keys)

        asks, resets = (jnp.stack(x).all(0) for x in zip(*map(review, self.rivals), strict=True))
        asks &= finite[members]
        member = jnp.where(asks, waited, -1).argmax()
        return Snapshots(asks[member], member, slot, asks[member] & resets[member])
