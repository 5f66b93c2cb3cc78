"""Final scores: what a run's saved policies earn in fresh games, just as `popmarl eval` has it.

Returns in training would not do. They include exploration, and opponents that have since changed.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from popmarl.envs.protocol import game_type_of
from popmarl.matches import scores
from popmarl.matches.results import TeamScore
from popmarl.players.members import lineup_of
from popmarl.players.saved_run import SavedRun
from popmarl.policies.policy import Lineup, baseline_lineup


class Earned(NamedTuple):
    """By one population, as means over the seats that it plays."""

    scores: np.ndarray  # [member], and NaN for one that has diverged
    stats: Mapping[str, float]  # the game's, over all but the exploiters


class Finals(NamedTuple):
    measure: str  # such as "return", or "return against random"
    steps: int  # that the members had taken
    episodes: int  # of each member
    capped: int  # episodes that were stopped at the cap on steps
    of_members: dict[str, Earned]  # by population
    of_mixture: Callable[[str], Earned] | None = None
    """If that is the run's result. Finding it takes a round robin, so it waits until asked for."""


def finals_of(run: SavedRun, episodes: int) -> Finals:
    """Teams that learn against each other meet random players, who are the same in every run."""
    plan, env, lineup, against = run.plan, run.plan.env, lineup_of(run), None
    if sum(map(plan.learns, lineup)) > 1 and game_type_of(env) != "cooperative":
        against = baseline_lineup("random", env)
        lineup = {team: side for team, side in lineup.items() if plan.learns(team)}
    seats: dict[str, list[str]] = {}
    for team in lineup:
        seats.setdefault(plan.population_of[team], []).append(team)

    @functools.cache
    def of_mixture(population: str) -> Earned:
        mixtures: Lineup = {team: [run.policy(team)] for team in seats[population]}
        teams = scores.score(env, mixtures, against or lineup, episodes, 0)["teams"]
        return _over_seats(list(teams.values()))

    found = scores.score(env, lineup, against, episodes, 0)
    measure = "return against random" if against else "return"
    return Finals(
        measure=measure + " over all seats" * (len(seats) < len(lineup) and bool(against)),
        steps=run.steps,
        episodes=episodes,
        capped=found["capped"],
        of_members={x: _over_seats([found["teams"][y] for y in own]) for x, own in seats.items()},
        of_mixture=of_mixture if plan.league.result_is_mixture else None,
    )


def _over_seats(teams: Sequence[TeamScore]) -> Earned:
    stats = {name: float(np.mean([x["stats"][name] for x in teams])) for name in teams[0]["stats"]}
    return Earned(np.array([x["members"] for x in teams], float).mean(0), stats)
