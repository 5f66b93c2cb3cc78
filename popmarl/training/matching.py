"""Whom a member plays against, and with. They are drawn before a round, and noted after it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from popmarl.experience import PyTree
from popmarl.league.archive import Archive
from popmarl.league.earnings import Earnings
from popmarl.league.league import League, LeagueState
from popmarl.league.partners import Partners
from popmarl.league.payoff import Payoff
from popmarl.training import opponents
from popmarl.training.averages import Average
from popmarl.training.rollout_state import RolloutState
from popmarl.tuning import full_precision
from popmarl.x64 import in_32_bits

Tables = tuple[Earnings | None, ...]
"""A member's returns, in the order of `RolloutState.opponents`. Wins need none of these."""


class Archives(NamedTuple):
    """The policies that every device has, as one side needs them."""

    league: LeagueState | None
    own: Archive
    pool: Archive | None  # of frozen partners


class Matching(NamedTuple):
    side: int
    league: League | None
    partners: Partners | None

    @in_32_bits
    def init(self) -> tuple[tuple[PyTree, ...], Tables]:
        """A member's matchmaker states, by rival, and its tables."""
        states, tables = [], list[Earnings | None]()
        if league := self.league:
            states = [league.matchmaker.init(league.slots) for _ in league.rivals]
            tables = [None if league.competitive else Earnings.empty(league.slots) for _ in states]
        tables += [Earnings.empty(self.partners.slots)] if self.partners else []
        return tuple(states), tuple(tables)

    @full_precision("league")
    def draw(
        self,
        archives: Archives,
        member: Array,
        states: tuple[PyTree, ...],
        tables: Tables,
        games: RolloutState,
        now: Array,
        key: Array,
    ) -> tuple[tuple[PyTree, ...], RolloutState]:
        """The matchmaker's new states, and the games with new opponents and partners."""
        matching, facing = list(states), list(games.opponents)
        for number, (source, table) in enumerate(zip(self._sources(archives), tables, strict=True)):
            own_key = opponents.key_for(number, key)
            if self.league and archives.league and number in self.league.rivals:
                own = (member, matching[number], now, own_key, number, table)
                drawn, matching[number] = in_32_bits(self.league.sample_opponents)(
                    archives.league, self.side, *own
                )
            else:
                assert self.partners
                assert table
                drawn = in_32_bits(self.partners.sample)(source, table, own_key)
            facing[number] = opponents.replace(facing[number], drawn, in_progress=~games.over)
        return tuple(matching), games._replace(opponents=tuple(facing))

    @in_32_bits
    def record(
        self,
        archives: Archives,
        tables: Tables,
        games: RolloutState,
        outcomes: tuple[Payoff, ...],
        returns: tuple[Average, ...],
    ) -> tuple[Payoff | None, Tables]:
        """From a round's results by opponent: a row of the payoff table, and the new tables."""
        met = [facing.both for facing in games.opponents]
        if not (decays := self.league or self.partners):
            return None, tables
        tables = tuple(
            table and table.plus(source, whom, *own, decays.decay)
            for table, source, whom, own in zip(
                tables, self._sources(archives), met, returns, strict=True
            )
        )
        if not (self.league and archives.league):
            return None, tables
        rows = (
            self.league.results_by_slot(archives.league, self.side, met[x], outcomes[x], x)
            for x in self.league.rivals
        )
        return Payoff(*map(jnp.concatenate, zip(*rows, strict=True))), tables

    def _sources(self, archives: Archives) -> list[Archive]:
        """In the order of `RolloutState.opponents`."""
        found = []
        if (league := self.league) and archives.league:
            sides = (league.side_of(self.side, rival) for rival in league.rivals)
            found = [league.archive(archives.league, side) for side in sides]
        return found + [archives.pool or archives.own] * bool(self.partners)
