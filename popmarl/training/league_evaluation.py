"""Evaluation games between the archives' policies, inside the round. The devices share them out."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.batching import CPU_ROWS, map_batches, only_if
from popmarl.league import pairings
from popmarl.league.ladder import Ladder, prior
from popmarl.league.league import League, LeagueState
from popmarl.league.pairings import RANDOM, Pairings, Results, Standings
from popmarl.league.payoff import Payoff
from popmarl.training.match import Match
from popmarl.training.sharding import Sharding
from popmarl.trees import take


class EvaluationSettings(NamedTuple):
    games: int  # for each pair
    max_steps: int
    panel_rounds: tuple[int, ...]  # the panel meets at every multiple of any of these


@dataclass(frozen=True)
class LeagueEvaluation:
    match: Match
    league: League
    evaluation: EvaluationSettings
    sharding: Sharding

    def play(
        self, state: LeagueState, now: Array, key: Array
    ) -> tuple[LeagueState, Standings | None]:
        """Complete the table if the matchmaker needs that, and call the panel if it is due."""
        league, (games, _, intervals) = self.league, self.evaluation
        panel_key, play_key = jax.random.split(key)
        lists = {}
        if league.matchmaker.measures_table:
            lists["unmet"] = pairings.unmet(league, state)
        if intervals:
            due = (now % jnp.array(intervals) == 0).any()
            lists["panel"] = pairings.panel(league, state, due, panel_key)
        if not lists:
            return state, None

        def work() -> tuple[Payoff, Ladder, Standings | None]:
            pairs, payoff = dict(lists), state.payoff
            if intervals and league.competitive:
                known = prior(state.ladder, state.archives)
                own_key = jax.random.fold_in(panel_key, league.sides)
                pairs["challenges"] = pairings.challenges(league, state, known, due, own_key)
            results = self._play_all(state, pairs, play_key)
            tables = {n: pairings.as_table(league, pairs[n], results[n], games) for n in pairs}
            if "unmet" in lists:
                payoff = league.record(payoff, tables["unmet"])
            if not intervals:
                return payoff, state.ladder, None
            after = state
            if league.competitive:
                played = functools.reduce(Payoff.plus, tables.values())
                after = state._replace(ladder=pairings.climbed(league, state, known, played))
            return payoff, after.ladder, pairings.standings(league, after, results["panel"], due)

        unranked = pairings.no_standings(league) if intervals else None
        wanted = jnp.concatenate([pairs.wanted for pairs in lists.values()])
        payoff, ladder, standings = only_if(wanted, work, (state.payoff, state.ladder, unranked))
        return state._replace(payoff=payoff, ladder=ladder), standings

    def _play_all(
        self, state: LeagueState, lists: dict[str, Pairings], key: Array
    ) -> dict[str, Results]:
        """The lists are joined, so that the games are compiled once."""
        joined: Pairings = jax.tree.map(lambda *x: jnp.concatenate(x), *lists.values())

        def play(pairs: Pairings) -> Results:
            """A CPU takes one pair at a time, which compiles sooner and is nearly as fast."""
            return map_batches(lambda pair: self._play(state, pair, key), pairs, CPU_ROWS)

        with jax.enable_x64(self.match.x64):
            results = self.sharding.parallel_map(play, joined)
        split, start = {}, 0
        for name, pairs in lists.items():
            split[name] = take(results, slice(start, start + len(pairs.wanted)))
            start += len(pairs.wanted)
        return split

    def _play(self, state: LeagueState, pair: Pairings, key: Array) -> Results:
        teams = self.league.teams

        def play() -> Results:
            archives = [self.league.archive(state, side) for side in range(teams)]
            policies = [
                take(a.policies, slot) for a, slot in zip(archives, pair.slots, strict=True)
            ]
            keys = jax.random.split(jax.random.fold_in(key, pair.deal), self.evaluation.games)
            games = self.match.play(policies, keys, self.evaluation.max_steps, pair.slots == RANDOM)
            returns = [games.returns[seat.team.name].mean() for seat in self.match.seats]
            return Results(self.match.outcomes(games).mean(0), jnp.stack(returns))

        outcome, returns = (jnp.zeros(x, jnp.float32) for x in (() if teams == 2 else teams, teams))
        return only_if(pair.wanted, play, Results(outcome, returns))
