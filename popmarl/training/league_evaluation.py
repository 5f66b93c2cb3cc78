"""Evaluation games between the archives' policies, inside the round. The devices share them out."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.arrays.batching import CPU_ROWS, map_batches, only_if
from popmarl.arrays.trees import concatenate, take
from popmarl.league import closing, ladder, pairings, responses
from popmarl.league.ladder import Ladder
from popmarl.league.league import League, LeagueState
from popmarl.league.pairings import RANDOM, Pairings, Results, Standings
from popmarl.league.table import Payoff
from popmarl.training.match import Match
from popmarl.training.sharding import Sharding
from popmarl.training.strategies import ExactExploitability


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
    exact: ExactExploitability | None = None  # in a solved game
    tries_responses: bool = False  # in any other, for a lower bound on exploitability

    def play(
        self, state: LeagueState, now: Array, key: Array
    ) -> tuple[LeagueState, Standings | None]:
        """Complete the table if the matchmaker needs that, and call the panel if it is due."""
        league, (games, _, intervals) = self.league, self.evaluation
        panel_key, play_key, ladder_key = jax.random.split(key, 3)
        lists = {}
        if league.matchmaker.measures_table:
            lists["unmet"] = pairings.unmet(league, state)
        if intervals:
            due = (now % jnp.array(intervals) == 0).any()
            lists["panel"] = pairings.panel(league, state, due, panel_key)
        if not lists:
            return state, None

        def work() -> tuple[Payoff, Ladder | None, Standings | None]:
            pairs, after, archives = dict(lists), state, league.archives(state)
            if intervals and self.tries_responses:
                trial_key = jax.random.fold_in(panel_key, 1)
                pairs["trials"] = responses.trials(league, state, now, due, trial_key)
            known = ladder.prior(state.ladder, archives) if intervals and state.ladder else None
            if known:
                pairs["challenges"] = pairings.challenges(league, state, known, due, ladder_key)
            results = self._play_all(state, pairs, play_key)
            tables = {n: pairings.as_table(league, pairs[n], results[n], games) for n in pairs}
            if "unmet" in lists:
                met = pairings.unmet_table(league, pairs["unmet"], results["unmet"], games)
                after = closing.record_games(league, after, met)
            if known and state.ladder:
                # Only evaluation games count. In training a member explores, and is still changing.
                played = functools.reduce(Payoff.plus, tables.values())
                after = after._replace(ladder=ladder.climb(state.ladder, known, archives, played))
            found = pairings.standings(league, after, results["panel"], due) if intervals else None
            if found and self.tries_responses:
                bound = jnp.where(due, responses.lower_bound(league, results["trials"]), unmeasured)
                found = found._replace(exploitability=bound)
            return after.payoff, after.ladder, found

        unmeasured = jnp.full(league.population, jnp.nan, jnp.float32)
        unranked = self.no_standings() if intervals else None
        if unranked and not self.tries_responses:
            unranked = unranked._replace(exploitability=None)
        wanted = jnp.concatenate([pairs.wanted for pairs in lists.values()])
        payoff, rated, standings = only_if(wanted, work, (state.payoff, state.ladder, unranked))
        if standings and (exact := self.exact):
            measured = only_if(now % exact.rounds == 0, lambda: exact.measure(state), unmeasured)
            standings = standings._replace(exploitability=measured)
        return state._replace(payoff=payoff, ladder=rated), standings

    def no_standings(self) -> Standings:
        """For a round after which the panel doesn't meet."""
        unmeasured = jnp.full(self.league.population, jnp.nan, jnp.float32)
        measures = self.exact or self.tries_responses
        blank = pairings.no_standings(self.league)
        return blank._replace(exploitability=unmeasured if measures else None)

    def _play_all(
        self, state: LeagueState, lists: dict[str, Pairings], key: Array
    ) -> dict[str, Results]:
        """The lists are joined, so that the games are compiled once."""
        joined = concatenate(list(lists.values()))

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
        league, teams = self.league, self.league.teams

        def play() -> Results:
            policies = [
                take(state.pools[league.pool_of(team)].policies, (league.source(team).place, slot))
                for team, slot in enumerate(pair.slots)
            ]
            keys = jax.random.split(jax.random.fold_in(key, pair.deal), self.evaluation.games)
            games = self.match.play(policies, keys, self.evaluation.max_steps, pair.slots == RANDOM)
            returns = [games.returns[seat.team.name].mean() for seat in self.match.seats]
            return Results(self.match.outcomes(games).mean(0), jnp.stack(returns))

        outcome, returns = (jnp.zeros(x, jnp.float32) for x in (() if teams == 2 else teams, teams))
        return only_if(pair.wanted, play, Results(outcome, returns))
