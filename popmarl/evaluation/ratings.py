"""`league`: a round robin over the players of some runs, and how they rate."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from popmarl.config.validation import validated
from popmarl.envs.games.tree import Solvable
from popmarl.envs.protocol import game_type_of
from popmarl.evaluation import comparison, cross_play, round_robin
from popmarl.evaluation.rated_players import MAX_PLAYERS, RatedPlayer, open_runs, rated_players
from popmarl.evaluation.results import PairOfTeams, Ratings
from popmarl.evaluation.saved_run import SavedRun
from popmarl.evaluation.solved import SolvedGame, equilibrium
from popmarl.field_types import Count, Size, Whole
from popmarl.league import elo
from popmarl.league.alpha_rank import alpha_rank
from popmarl.league.payoff import Payoff
from popmarl.training.acting import BASELINES

_RESAMPLES = 200
_EXACT_GAMES = 1e6  # what an exact entry counts as

ByPair: TypeAlias = Mapping[tuple[int, int], np.ndarray]
"""For each pair of sides, the results of the first one's players against the second's."""


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `league`."""

    episodes: Annotated[Count, Field(le=4096)] = 64  # for each pair
    seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    snapshots: Size | None = None  # the most of each team and run
    trust: bool = False


def league(
    run: str | Path | SavedRun, /, *others: str | Path | SavedRun, **options: Any
) -> Ratings:
    """Win rates, Elo, the Nash mixture and α-rank, and for several runs how they compare.

    Only a competitive game has those. Any other has just its tables of returns.
    """
    given = validated(Options, options, "")
    runs = open_runs([run, *others], given.trust)
    env, snapshots = runs[0].plan.env, given.snapshots
    if cross_play.applies(env):
        return cross_play.cross_play(runs, snapshots or 0, given.episodes, given.seed)
    if snapshots is None and len(runs) > 1:
        # Sampled games are costly, but exact ones are not.
        room = MAX_PLAYERS - len(BASELINES) - sum(run.plan.population for run in runs)
        snapshots = max(room, 0) // len(runs) if isinstance(env, Solvable) else 0
    teams = [team.name for team in env.teams]
    sides = [rated_players(runs, team, snapshots) for team in teams]
    policies = [[player.policy for player in side] for side in sides]

    pairs = list(itertools.combinations(range(len(teams)), 2))
    solved = SolvedGame(env, policies) if isinstance(env, Solvable) else None
    played = {
        pair: round_robin.Table(solved.outcomes(pair)[..., None], solved.returns(pair))
        if solved
        else round_robin.play(env, policies, pair, given.episodes, given.seed)
        for pair in pairs
    }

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
    tables = {pair: x.mean(-1, dtype=np.float64) for pair, x in outcomes.items()}
    for entry, table in zip(listed, tables.values(), strict=True):
        entry["win_rates"] = table.tolist()
    counts, games = list(map(len, sides)), _EXACT_GAMES if solved else given.episodes
    ratings, intervals = _elo(outcomes, counts, games, given.seed)
    result["win_rates"] = listed[0]["win_rates"]
    result["elo"] = by_team(np.split(ratings, np.cumsum(counts[:-1])))
    result["elo_intervals"] = by_team(np.split(intervals, np.cumsum(counts[:-1])))
    if solved or len(teams) == 2:
        mixture = solved.mixture() if solved else equilibrium(tables[0, 1])
        result["mixture"] = by_team(mixture)
    if len(teams) == 2:
        result["alpha_rank"] = by_team(alpha_rank(tables[0, 1]))
    if solved:
        result = {**result, **solved.ratings(mixture, _members(sides))}
    if len(runs) > 1:
        names, scores = [str(run.path) for run in runs], _between_runs(tables, sides, len(runs))
        result["comparisons"] = comparison.compare(names, comparison.methods(runs), scores)
        if solved:
            own = ([[x.run == run for x in side] for side in sides] for run in range(len(runs)))
            alone = (x.nash_conv(x.mixture()) for x in map(solved.among, own))
            result["nash_conv_by_run"] = dict(zip(names, alone, strict=True))
    return result


def _members(sides: Sequence[Sequence[RatedPlayer]]) -> list[list[int]]:
    """For each member that every team has, its place among each team's players."""
    places = [{(x.run, x.member): n for n, x in enumerate(side)} for side in sides]
    members = (x for x in places[0] if x[1] is not None and all(x in side for side in places))
    return [[side[member] for side in places] for member in members]


def _elo(
    outcomes: ByPair, players: Sequence[int], games: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Ratings, [player], and their intervals, [player, 2], from resampling the episodes."""
    starts, episodes = np.cumsum([0, *players]), outcomes[0, 1].shape[-1]
    fit = jax.jit(lambda once, guess: elo.ratings(once.plus(once.turned()), True, guess))

    def rated(weights: np.ndarray, guess: np.ndarray) -> np.ndarray:
        wins, played = np.zeros((2, starts[-1], starts[-1]))
        for pair, own in outcomes.items():
            block = tuple(slice(starts[side], starts[side + 1]) for side in pair)
            wins[block] = games * (own @ (weights / episodes).astype(own.dtype))
            played[block] = games
        return np.asarray(fit(Payoff(jnp.asarray(wins), jnp.asarray(played)), guess), float)

    ratings = rated(np.ones(episodes), np.zeros(sum(players)))
    if episodes == 1:
        return ratings, np.stack([ratings] * 2, -1)
    even = np.full(episodes, 1 / episodes)
    resampled = np.random.default_rng(seed).multinomial(episodes, even, _RESAMPLES)
    others = [rated(weights, ratings) for weights in resampled]
    tail = (1 - comparison.CONFIDENCE) / 2
    low, high = np.quantile(others, [tail, 1 - tail], axis=0)
    return ratings, np.stack([np.minimum(low, ratings), np.maximum(high, ratings)], -1)


def _between_runs(tables: ByPair, sides: list[list[RatedPlayer]], runs: int) -> np.ndarray:
    """Each run's members against each other run's, equally often on each team."""
    members = [
        np.array([[x.compared and x.run == run for x in side] for run in range(runs)])
        for side in sides
    ]
    shares = [x / x.sum(1, keepdims=True) for x in members]
    as_first = np.mean([shares[a] @ table @ shares[b].T for (a, b), table in tables.items()], 0)
    return np.asarray((as_first + 1 - as_first.T) / 2)
