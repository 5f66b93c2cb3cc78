"""What evaluations give. `docs/runs.md` and `docs/ratings.md` describe the keys."""

from typing import NotRequired, TypeAlias, TypedDict

Strategy: TypeAlias = dict[str, list[float]] | list[float]
"""Each action's probability, by situation. A matrix game has only one."""


class TeamScore(TypedDict):
    return_mean: float
    members: list[float | None]  # each one's mean return, or None if it has diverged
    member_std: float
    episode_std: float
    stats: dict[str, float]


class Scores(TypedDict):
    """From `evaluate`."""

    episodes: int
    capped: int
    teams: dict[str, TeamScore]
    stats: dict[str, float]


class MemberScore(TypedDict):
    """From `Run.members`."""

    team: str
    member: int
    hyperparameters: dict[str, float | None]
    score: float


class Comparison(TypedDict):
    """One method's runs against another's."""

    runs: list[str]
    against: list[str]
    win_rate: float
    interval: list[float] | None


class PairOfTeams(TypedDict):
    teams: list[str]
    win_rates: list[list[float]]


class ExactRatings(TypedDict, total=False):
    """Only for a game that is small enough to solve."""

    nash_conv: float
    members_nash_conv: list[float]
    value: float
    strategies: dict[str, Strategy]
    player_strategies: dict[str, list[Strategy]]
    nash_conv_by_run: dict[str, float]


class Ratings(ExactRatings):
    """From `Run.league`. Dictionaries are by team, and their lists by player."""

    episodes: int | None
    players: dict[str, list[str]]
    win_rates: list[list[float]]  # of the first team against the second
    pairs: NotRequired[list[PairOfTeams]]  # with more than two teams
    elo: dict[str, list[float]]
    elo_intervals: dict[str, list[list[float]]]
    mixture: NotRequired[dict[str, list[float]]]  # with two teams, or in a solved game
    alpha_rank: NotRequired[dict[str, list[float]]]  # with two teams
    comparisons: NotRequired[list[Comparison]]


class BestResponse(TypedDict):
    """One team's, against the frozen players of all the others."""

    return_mean: float
    interval: list[float]  # over episodes
    greedy: bool
    baseline: float | None  # what the named player of this team earns, if there is one
    gain: float | None
    gain_interval: list[float] | None
    exact_best: NotRequired[float]  # in a solved game: the most that any response can earn


class Exploitation(TypedDict):
    """From `exploit`."""

    episodes: int
    steps: int
    teams: dict[str, BestResponse]
