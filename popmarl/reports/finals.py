"""Final scores: what a run's saved policies earn in fresh games, just as `popmarl eval` has it.

Returns in training would not do. They include exploration, and opponents that have since changed.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from popmarl.envs.protocol import game_type_of
from popmarl.matches import scores
from popmarl.players.members import lineup_of
from popmarl.players.saved_run import SavedRun
from popmarl.policies.policy import baseline_lineup


class Finals(NamedTuple):
    measure: str  # "return", or "return against random"
    steps: int  # that the members had taken
    episodes: int  # of each member
    capped: int  # episodes that were stopped at the cap on steps
    scores: dict[str, np.ndarray]  # by population: [member], and NaN for one that has diverged
    seats: int = 1  # that one population plays, and over which its scores are the mean
    of_mixture: Callable[[str], float] | None = None
    """A population's score, if its result is a mixture. Finding that takes a round robin."""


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
    def of_mixture(population: str) -> float:
        mixtures = {team: [run.policy(team)] for team in seats[population]}
        teams = scores.score(env, mixtures, against or lineup, episodes, 0)["teams"]
        return float(np.mean([own["return_mean"] for own in teams.values()]))

    found = scores.score(env, lineup, against, episodes, 0)
    members = {team: np.array(own["members"], float) for team, own in found["teams"].items()}
    return Finals(
        measure="return against random" if against else "return",
        steps=run.steps,
        episodes=episodes,
        capped=found["capped"],
        scores={name: np.mean([members[x] for x in own], 0) for name, own in seats.items()},
        seats=max(map(len, seats.values())),
        of_mixture=of_mixture if plan.league.result_is_mixture else None,
    )
