"""`league`: a round robin over the players of some runs, and how they rate.

Every player of one team meets every player of the other. All pairs play the same fresh episodes, so
identical players get identical ratings. An episode that reaches 100,000 steps counts as a tie.

A team's players are its members, then its snapshots (oldest first), then any players in
`league.fixed`. Those last are rated, but get no share of the mixture, which is the run's own. A
symmetric league is one population, so each player has one rating and one share over all of its
seats.

The limit is 256 players per team. `python benchmarks/ratings.py` times the command at that limit,
and shows how long each rating takes.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import jax
import numpy as np
from pydantic import Field

from popmarl.config.validation import validated
from popmarl.core.field_types import Count, Seed, SimulationsOrNone, Size
from popmarl.envs.games.solvable import Solvable
from popmarl.envs.protocol import game_type_of
from popmarl.league import elo
from popmarl.league.alpha_rank import alpha_rank
from popmarl.league.table import Payoff
from popmarl.matches.contest import EPISODES, MAX_PLAYERS, Contest, Marks
from popmarl.matches.results import PairOfTeams, Ratings
from popmarl.matches.scores import FEW_STEPS, compiled_for
from popmarl.players.members import has_mains, lineup_of, role_of
from popmarl.players.saved_run import SavedRun
from popmarl.policies.search import Search
from popmarl.ratings import comparison, cross_play
from popmarl.ratings.rated_players import RatedPlayer, open_runs, rated_players
from popmarl.runtime import waiting
from popmarl.training.acting import BASELINES

_RESAMPLES = 200
_EXACT_GAMES = 1e6  # what an exact entry counts as

ByPair: TypeAlias = Mapping[tuple[int, int], np.ndarray]
"""For each pair of sides, the results of the first one's players against the second's."""


@dataclass(frozen=True)
class Options:
    """The options of `popmarl league`, and the keyword arguments of `Run.league`."""

    episodes: Annotated[Count, Field(le=4096)] = EPISODES
    """For each pair, at most 4,096. A solved game plays none, because its table is exact."""

    seed: Seed = 0
    """The random seed of the episodes."""

    snapshots: Size | None = None
    """The most snapshots to include from each team of each run, spread from the oldest to the
    newest.

    The default is all for one run. For several runs it is none, except in a solved game, which
    takes as many as fit. In cross-play it is none.
    """

    simulations: SimulationsOrNone = 0
    """With more than 0, players that can search do so, with this many simulations."""

    trust: bool = False
    """Whether to import the custom code that the runs' settings name."""


def league(
    run: str | Path | SavedRun, /, *others: str | Path | SavedRun, **options: Any
) -> Ratings:
    """Win rates, Elo, the Nash mixture and α-rank, and for several runs how they compare.

    Only a competitive game has those. Any other has just its tables of returns.
    """
    given = validated(Options, options, "")
    runs = open_runs([run, *others], given.trust)
    env, snapshots = runs[0].plan.env, given.snapshots
    search = Search(env, given.simulations)
    everyone = (side for run in runs for side in lineup_of(run).values())
    search.require_possible(everyone, given.episodes)
    if cross_play.applies(env):
        return cross_play.cross_play(runs, snapshots or 0, given.episodes, given.seed)
    if snapshots is None and len(runs) > 1:
        # Sampled games are costly, but exact ones are not.
        room = MAX_PLAYERS - len(BASELINES) - sum(run.plan.population + 1 for run in runs)
        snapshots = max(room, 0) // len(runs) if isinstance(env, Solvable) else 0
    teams = [team.name for team in env.teams]
    sides = [rated_players(runs, team, snapshots) for team in teams]
    policies = [[search(player.policy) for player in side] for side in sides]
    symmetric = all(run.plan.league.symmetric for run in runs)
    contest = Contest(env, policies, symmetric, given.episodes, given.seed)
    solved, played, tables = contest.solved, contest.played, contest.win_rates

    def by_team(values: Iterable[Any]) -> dict[str, Any]:
        return {team: np.asarray(x).tolist() for team, x in zip(teams, values, strict=True)}

    listed: list[PairOfTeams] = [
        {
            "teams": [teams[x] for x in pair],
            "team_returns": by_team(np.moveaxis(own.returns, -1, 0)),
        }
        for pair, own in played.items()
    ]
    result: Ratings = {
        "game_type": game_type_of(env),
        "episodes": None if solved else given.episodes,
        "players": by_team([[player.name for player in side] for side in sides]),
        "team_returns": listed[0]["team_returns"],
    }
    if len(teams) > 2:
        result["pairs"] = listed
    if result["game_type"] != "competitive":
        return result

    outcomes = {pair: table.outcomes for pair, table in played.items()}
    for entry, table in zip(listed, tables.values(), strict=True):
        entry["win_rates"] = table.tolist()
    counts = list(map(len, sides))
    ends = counts if symmetric else list(itertools.accumulate(counts))  # one rating in every seat
    places = [slice(end - count, end) for end, count in zip(ends, counts, strict=True)]
    games = _EXACT_GAMES if solved else given.episodes
    ratings, intervals = _elo(outcomes, places, games, given.seed)
    mixture = contest.mixture(*_roles(runs, sides))
    result["symmetric"] = symmetric
    result["win_rates"] = listed[0]["win_rates"]
    result["elo"] = by_team(ratings[own] for own in places)
    result["elo_intervals"] = by_team(intervals[own] for own in places)
    result["mixture"] = by_team(mixture)
    if len(teams) == 2:
        result["alpha_rank"] = by_team(alpha_rank(contest.table))
    if solved:
        result = {**result, **solved.ratings(mixture, _members(sides))}
    if len(runs) > 1:
        names, methods = [str(run.path) for run in runs], comparison.methods(runs)

        def beside(run: int) -> np.ndarray:
            """With that run in the further seats, which a team's first player takes."""
            kept = [
                sorted((x for x in side if x.compared), key=lambda x: x.run != run)
                for side in sides
            ]
            seated = [[search(x.policy) for x in side] for side in kept]
            rates = Contest(env, seated, symmetric, given.episodes, given.seed).win_rates
            return _between_runs(rates, kept, len(runs))

        if len(teams) > 2 and len(methods) > 1:
            scores = np.mean([beside(own[0]) for own in methods], 0)
        else:
            scores = _between_runs(tables, sides, len(runs))
        result["comparisons"] = comparison.compare(names, methods, scores)
        if solved:
            own = ([[x.run == run for x in side] for side in sides] for run in range(len(runs)))
            alone = map(solved.nash_conv, map(contest.mixture, own))
            result["nash_conv_by_run"] = dict(zip(names, alone, strict=True))
    return result


def _roles(runs: Sequence[SavedRun], sides: Sequence[Sequence[RatedPlayer]]) -> list[Marks]:
    """Who has a part in the mixture, and who may have weight, as for one run's result."""
    if len(runs) > 1 or not has_mains(runs[0]):
        return [[[x.run is not None for x in side] for side in sides]]
    roles = [[x.run is not None and role_of(runs[0], x.policy) for x in side] for side in sides]
    return [[list(map(bool, side)) for side in roles], [[x == "main" for x in y] for y in roles]]


def _members(sides: Sequence[Sequence[RatedPlayer]]) -> list[list[int]]:
    """For each member that every team has, its place among each team's players."""
    places = [{(x.run, x.member): n for n, x in enumerate(side)} for side in sides]
    members = (x for x in places[0] if x[1] is not None and all(x in side for side in places))
    return [[side[member] for side in places] for member in members]


def _elo(
    outcomes: ByPair, places: Sequence[slice], games: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Ratings, [player], and their intervals, [player, 2], from resampling the episodes."""
    players, episodes = places[-1].stop, outcomes[0, 1].shape[-1]
    fit = compiled_for(FEW_STEPS, _fit, *np.zeros((2, players, players)), np.zeros(players))

    def rated(weights: np.ndarray, guess: np.ndarray) -> np.ndarray:
        wins, played = np.zeros((2, players, players))
        for pair, own in outcomes.items():
            block = tuple(places[side] for side in pair)
            wins[block] += games * (own @ (weights / episodes).astype(own.dtype))
            played[block] += games
        return np.asarray(fit(wins, played, guess), float)

    ratings = rated(np.ones(episodes), np.zeros(players))
    if episodes == 1:
        return ratings, np.stack([ratings] * 2, -1)
    even = np.full(episodes, 1 / episodes)
    resampled = np.random.default_rng(seed).multinomial(episodes, even, _RESAMPLES)
    with waiting.task("resampling the ratings") as task:
        others = [rated(weights, ratings) for weights in task.count(resampled)]
    tail = (1 - comparison.CONFIDENCE) / 2
    low, high = np.quantile(others, [tail, 1 - tail], axis=0)
    return ratings, np.stack([np.minimum(low, ratings), np.maximum(high, ratings)], -1)


def _fit(wins: jax.Array, games: jax.Array, guess: jax.Array) -> jax.Array:
    once = Payoff(wins, games)
    return elo.ratings(once.plus(once.turned()), True, guess)


def _between_runs(tables: ByPair, sides: list[list[RatedPlayer]], runs: int) -> np.ndarray:
    """Those who stand for each run against those of each other, equally often on each team."""
    members = [
        np.array([[x.compared and x.run == run for x in side] for run in range(runs)])
        for side in sides
    ]
    shares = [x / x.sum(1, keepdims=True) for x in members]
    as_first = np.mean([shares[a] @ table @ shares[b].T for (a, b), table in tables.items()], 0)
    return np.asarray((as_first + 1 - as_first.T) / 2)
