"""What evaluations give: the keys of each command's `--json`, and of the same dictionary in Python.

- `eval` gives `Scores`.
- `league` gives `Ratings`, with the keys of `CrossPlay` or of `Contest`. A solved game adds those
  of `ExactRatings`.
- `exploit` gives `Exploitation`.

In JSON, None, NaN and infinity are written as `null`. Every interval is of 95%, as `[low, high]`.
"""

from typing import NotRequired, TypeAlias, TypedDict

Strategy: TypeAlias = dict[str, list[float]] | list[float]
"""Each action's probability, by situation. A matrix game has only one."""


class ResultScore(TypedDict):
    name: str
    """As in `hiders/3` or `first/mixture`."""

    return_mean: float
    """Its mean return, against the same opponents as the members."""


class TeamScore(TypedDict):
    """One team's entry in `Scores`. Exploiters count only in `members`."""

    return_mean: float
    """The team's mean return per agent."""

    members: list[float | None]
    """Each member's mean return, or None if it has diverged."""

    result: NotRequired[ResultScore]
    """The run's result, if a run's members are scored."""

    member_std: float
    """The standard deviation of the return over members."""

    episode_std: float
    """The standard deviation of the return over episodes."""

    worst_return: NotRequired[float]
    """With `--worst SHARE`, the mean return on that share of the levels.

    Each of the `--episodes` levels is played eight times, to find each member's worst. Those are
    played eight times more for this figure, so that bad luck doesn't pass for a hard level.
    """

    stats: dict[str, float]
    """`episode_length` and the environment's statistics, over this team's episodes."""


class Scores(TypedDict):
    """From `popmarl eval` and `evaluate`."""

    episodes: int
    """The episodes per member."""

    capped: int
    """The total number of episodes that were cut off."""

    teams: dict[str, TeamScore]
    """By the name of each team that is scored."""

    stats: dict[str, float]
    """`episode_length` and the environment's statistics, over all episodes."""


class MemberScore(TypedDict):
    """From `Run.members`."""

    team: str
    member: int
    hyperparameters: dict[str, float | None]
    score: float


class Comparison(TypedDict):
    """One method's runs against another's."""

    runs: list[str]
    """The first method's folders."""

    against: list[str]
    """The other method's folders."""

    win_rate: float
    """The first method's, averaged over playing as either team."""

    interval: list[float] | None
    """Over seeds. It is None unless both methods have two or more."""


class MethodPlay(TypedDict):
    """One method's members with each other. Intervals are over seeds."""

    runs: list[str]
    """The method's folders."""

    self_play: float
    """The mean return of a member with itself."""

    self_play_interval: list[float] | None
    """None with one seed."""

    cross_play: float | None
    """The mean return of a member with another, or None if there is only one."""

    cross_play_interval: list[float] | None
    """None with too few seeds."""


class Together(TypedDict):
    """One method's members with another's, in both orders."""

    runs: list[str]
    """The first method's folders."""

    partners: list[str]
    """The other method's folders."""

    return_mean: float
    """Their mean return with each other."""

    interval: list[float] | None
    """Over seeds. It is None unless both methods have two or more."""


class PairOfTeams(TypedDict):
    """Two teams' tables, in which the remaining teams play their first members."""

    teams: list[str]
    """The team on the rows, and the team on the columns."""

    win_rates: NotRequired[list[list[float]]]
    """As in `Contest`."""

    team_returns: dict[str, list[list[float]]]
    """As in `Contest`."""


class CrossPlay(TypedDict, total=False):
    """For a cooperative game, or a game of one team."""

    returns: list[list[float]]
    """The table, with the first seat's player on the rows. An entry is the mean return over all
    agents, or in a mixed game the first seat's own.
    """

    self_play: float
    """The mean on the diagonal."""

    cross_play: float | None
    """The mean off the diagonal, or None with one member."""

    methods: list[MethodPlay]
    """With several runs, one entry for each method."""

    together: list[Together]
    """With several runs, one entry for each pair of methods."""


class Contest(TypedDict, total=False):
    """For any other game. Only a competitive one has more than the first two."""

    team_returns: dict[str, list[list[float]]]
    """By team, its own mean return for each pair. The rows are the first team's players, and the
    columns the second's.
    """

    pairs: list[PairOfTeams]
    """With more than two teams, one entry for each pair of teams."""

    win_rates: list[list[float]]
    """The first team's mean outcome against the second, for each pair."""

    elo: dict[str, list[float]]
    """The ratings, with a mean of 0 over all players. If the game favours one side, that shows as a
    gap between the teams.
    """

    elo_intervals: dict[str, list[list[float]]]
    """From 200 bootstrap resamples of the episodes. They don't tell how much another seed would
    differ.
    """

    mixture: dict[str, list[float]]
    """Each player's share of its team's mixture. The shares sum to 1.

    With more than two teams, they come from regret matching on the pairs' tables, or in a solved
    game on the whole game. In a solved game, and under `twins` and `alphastar`, the mixture is
    chosen against best responses.
    """

    symmetric: bool
    """Whether one population plays for every team. If so, all have equal ratings and shares."""

    alpha_rank: dict[str, list[float]]
    """Each player's α-rank. They sum to 1. With more than two teams there is none, since it would
    need games between all line-ups.
    """

    comparisons: list[Comparison]
    """With several runs, one entry for each pair of methods."""


class ExactRatings(TypedDict, total=False):
    """Only for a game that is small enough to solve."""

    nash_conv: float
    """The exploitability (NashConv): the sum of what each team would gain by switching to its best
    response to the others' mixtures. It is 0 at an equilibrium.
    """

    members_nash_conv: list[float]
    """For each member number, the NashConv of the teams' members of that number, unmixed."""

    value: float
    """The first team's mean return when the mixtures play each other."""

    strategies: dict[str, Strategy]
    """For each team, the strategy that its mixture plays.

    In a matrix game this is a list of action probabilities. In poker it maps each of OpenSpiel's
    information-state strings to one probability for each action. Where a player forgets its own
    moves, a string may stand for several situations, and the later ones end in ` #2` and so on.

    A mixture draws one policy for a whole episode. So at each state, a policy is weighted by its
    share of the mixture times its own probability of reaching that state.
    """

    player_strategies: dict[str, list[Strategy]]
    """By team, each player's strategy in the same form."""

    nash_conv_by_run: dict[str, float]
    """With several runs, the NashConv of the mixture over each run's own players."""


class Ratings(CrossPlay, Contest, ExactRatings):
    """From `popmarl league` and `Run.league`.

    Dictionaries are by team, and their lists are in the order of `players`.
    """

    game_type: str
    """`competitive`, `cooperative` or `mixed`."""

    episodes: int | None
    """The episodes per pair, or None for an exact table."""

    players: dict[str, list[str]]
    """The names: `hiders/0` is a member, and `hiders/1@122880` is a snapshot. With several runs,
    the names start with `DIR:`.
    """


class BestResponse(TypedDict):
    """One team's, against the frozen players of all the others."""

    return_mean: float
    """The response's mean return."""

    interval: list[float]
    """Of that mean, over episodes."""

    greedy: bool
    """Whether the response played greedily."""

    baseline: float | None
    """What WHO's own player earns for this team, or None if WHO has no player on it."""

    gain: float | None
    """How much more the response earns than the `baseline`, if there is one."""

    gain_interval: list[float] | None
    """Of that gain, over episodes."""

    exact_best: NotRequired[float]
    """In a solved game, the most that any response can earn."""


class Exploitation(TypedDict):
    """From `popmarl exploit` and `exploit`."""

    episodes: int
    """The episodes of each score."""

    steps: int
    """The steps of each response's training."""

    frozen: dict[str, str]
    """By team, the name of the player that was taken."""

    teams: dict[str, BestResponse]
    """By the name of each team that got a response."""
