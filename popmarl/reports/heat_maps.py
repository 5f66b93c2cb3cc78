"""Tables of fresh games between one run's players: win rates, returns, or cross-play."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from popmarl.envs.protocol import game_type_of
from popmarl.matches import round_robin
from popmarl.players.members import lineup_of, snapshots_of
from popmarl.players.saved_run import SavedRun
from popmarl.policies.policy import Policy, is_finite, standing
from popmarl.ratings import cross_play
from popmarl.reports import charts

_EPISODES = 64  # for each cell
_FEWEST_EPISODES, _CROSS_PLAY_EPISODES = 8, 4096  # for each cell, and in all
_SNAPSHOTS, _MEMBERS = 10, 4  # of each team
CROSS_PLAYERS = 32
_ORDER = "Snapshots come first, as member@steps, and then the members as they were last saved."


class HeatMap(NamedTuple):
    heading: str
    about: str
    columns: Sequence[str]
    rows: dict[str, list[tuple[str, str]]]  # each cell's text and colour
    chart: charts.Chart


def heat_maps(run: SavedRun) -> list[HeatMap]:
    """With opponents, of the first team against each of the others."""
    env = run.plan.env
    if cross_play.applies(env):
        return [_cross_play(run)]
    if len(env.teams) == 1:
        return []
    players = {team.name: _some_players(run, team.name) for team in env.teams}
    return [x for other in range(1, len(players)) for x in _against(run, players, other)]


def episodes_for(players: int) -> int:
    """For each cell of a table of cross-play."""
    return int(np.clip(_CROSS_PLAY_EPISODES // players**2, _FEWEST_EPISODES, _EPISODES))


def _cross_play(run: SavedRun) -> HeatMap:
    sides = cross_play.line_ups([run], 0, CROSS_PLAYERS)
    names, episodes = [str(x.member) for x in sides[0]], episodes_for(len(sides[0]))
    table = cross_play.returns(
        run.plan.env, [[x.policy for x in side] for side in sides], episodes, 0
    )
    about = (
        f"Mean returns in {episodes} fresh episodes, with the row's member in the first seat and "
        "the column's in the others. The diagonal is self-play."
    )
    sides_named = ("member in the first seat", "member in the others")
    teams = run.plan.league.names
    words = ("Cross-play", f"Cross-play of {' and '.join(teams)}", about)
    return _drawn(*words, sides_named, names, names, table, episodes, teams, "partner")


def _against(
    run: SavedRun, players: Mapping[str, Mapping[str, Policy]], other: int
) -> list[HeatMap]:
    env, teams = run.plan.env, [list(players)[side] for side in (0, other)]
    further = standing({team: x for team, x in lineup_of(run).items() if team not in teams})
    sides = [
        further[team][:1] if team in further else [*own.values()] for team, own in players.items()
    ]
    table = round_robin.play(env, sides, (0, other), _EPISODES, seed=0)
    games = "{} (rows) against {} (columns), in {} fresh episodes each. ".format(*teams, _EPISODES)
    games += _ORDER + " Each further team is played by its first member." * (len(players) > 2)
    rows, columns = (list(players[team]) for team in teams)
    if game_type_of(env) == "competitive":
        words = (
            "Win rates",
            "Win rates of {} against {}, in percent".format(*teams),
            f"In percent, of {games}",
        )
        wins = table.outcomes.mean(-1)
        return [_drawn(*words, teams, rows, columns, wins, _EPISODES, teams, wins=True)]
    maps = []
    for team, rival, side in zip(teams, reversed(teams), (0, other), strict=True):
        measure, returns = f"Mean returns of {team}", table.returns[..., side]
        words = ("Returns", f"{measure} against {rival}", f"{measure}, for {games}")
        maps.append(_drawn(*words, teams, rows, columns, returns, _EPISODES, teams))
    return maps


def _drawn(
    heading: str,
    title: str,
    about: str,
    sides: Sequence[str],
    rows: Sequence[str],
    columns: Sequence[str],
    table: np.ndarray,
    episodes: int,
    teams: Sequence[str],
    other: str = "opponent",
    wins: bool = False,
) -> HeatMap:
    low, span, decimals = table.min(), np.ptp(table) or 1, cross_play.decimals_for(table)

    def cell(value: float) -> tuple[str, str]:
        if wins:
            return f"{100 * value:.0f}", charts.shade(value)
        return f"{value:.{decimals}f}", charts.depth((value - low) / span)

    cells = {name: list(map(cell, row)) for name, row in zip(rows, table.tolist(), strict=True)}
    measure = "win_rate" if wins else "return"
    sheet = [
        {"player": rows[row], other: columns[column], measure: float(value), "episodes": episodes}
        | {"team": teams[0], f"{other}_team": teams[-1]}
        for (row, column), value in np.ndenumerate(table)
    ]
    chart = charts.heat_map(title, sides, cells, columns, sheet)
    return HeatMap(heading, about, columns, cells, chart)


def _some_players(run: SavedRun, team: str) -> dict[str, Policy]:
    """A spread of snapshots from the oldest, and then the first members."""
    members = [(str(n), x) for n, x in enumerate(lineup_of(run)[team]) if is_finite(x)]
    return snapshots_of(run, team, _SNAPSHOTS) | dict(members[:_MEMBERS])
