"""A round robin's result, in words and tables."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from popmarl.cli.tables import aligned
from popmarl.matches.results import Comparison, PairOfTeams, Ratings
from popmarl.ratings.comparison import CONFIDENCE, method_names
from popmarl.ratings.cross_play import decimals_for
from popmarl.reports.samples import thinned
from popmarl.storage.folder import Folder

_MAX_SITUATIONS = 64
_MAX_COLUMNS = 24  # of the win rates; more would not fit a terminal


def standings(result: Ratings) -> str:
    if "returns" in result:
        return _cross_play(result)
    first_pair = PairOfTeams(teams=list(result["players"])[:2], team_returns=result["team_returns"])
    games = result["episodes"]
    if "win_rates" not in result:
        return _mixed(result, result.get("pairs", [first_pair]))
    played = f"{games} fresh episodes for each pair. Elo's intervals are over episodes, not seeds."
    first_pair["win_rates"] = result["win_rates"]
    populations = 1 if result.get("symmetric") else None
    parts = [
        played if games else "The table is exact.",
        *(_ratings(result, team) for team in list(result["players"])[:populations]),
        *(_win_rates(x["teams"], x["win_rates"]) for x in result.get("pairs", [first_pair])),
    ]
    if "pairs" in result:
        parts.append(
            "Each table has the further teams played by their first members. There is no α-rank, "
            "which with more than two teams would take games between every line-up."
        )
    if "nash_conv" in result:
        parts.append(_solved(result))
    if by_run := result.get("nash_conv_by_run"):
        parts.append("\n".join(f"{run} alone: NashConv {x:.4f}" for run, x in by_run.items()))
    pairs = result.get("comparisons", [])
    names = _names(x for pair in pairs for x in (pair["runs"], pair["against"]))
    parts += (_comparison(pair, names) for pair in pairs)
    return "\n\n".join(parts)


def _ratings(result: Ratings, team: str) -> str:
    found = {"mixture": result.get("mixture"), "α-rank": result.get("alpha_rank")}
    columns = {title: x[team] for title, x in found.items() if x}
    rows = [["", team, "Elo", f"{CONFIDENCE:.0%} interval", *columns]]
    for place, name in enumerate(result["players"][team]):
        elo, (low, high) = result["elo"][team][place], result["elo_intervals"][team][place]
        interval = f"{round(low)} to {round(high)}" if result["episodes"] else "exact"
        shares = (f"{x[place]:.3f}" for x in columns.values())
        rows.append([str(place), name, str(round(elo)), interval, *shares])
    return "\n".join(aligned(rows, "><>>" + ">" * len(columns)))


def _win_rates(teams: Sequence[str], win_rates: list[list[float]]) -> str:
    title = "Win rates in percent of {} (rows) against {} (columns)".format(*teams)
    return _table(title, 100 * np.array(win_rates), decimals=0)


def _table(title: str, table: np.ndarray, decimals: int | None = None) -> str:
    decimals = decimals_for(table) if decimals is None else decimals
    rows, columns = (thinned(size, _MAX_COLUMNS) for size in table.shape)
    lines = [f"{title}, by number."]
    if max(table.shape) > _MAX_COLUMNS:
        lines.append("This is a selection, and --json has them all.")
    cells = ([row, *(f"{x:.{decimals}f}" for x in table[row, columns])] for row in rows)
    return "\n".join(lines + aligned([["", *columns], *cells], ">" * (len(columns) + 1), gap=1))


def _players(result: Ratings) -> list[str]:
    return ["\n".join(aligned(enumerate(names), "><")) for names in result["players"].values()]


def _mixed(result: Ratings, pairs: Sequence[PairOfTeams]) -> str:
    games = result["episodes"]
    said = f"{games} fresh episodes for each pair." if games else "The tables are exact."
    said += " In a mixed game nobody wins, so there are no win rates or ratings."
    tables = (
        _table(
            "Returns of {}, with {} on the rows and {} on the columns".format(team, *x["teams"]),
            np.array(x["team_returns"][team]),
        )
        for x in pairs
        for team in x["teams"]
    )
    return "\n\n".join([said, *_players(result), *tables])


def _cross_play(result: Ratings) -> str:
    first, *others = result["players"]
    seats = "the first seat" if not others else first
    title = f"Returns with the row's player as {seats}, and the column's as the rest"
    parts = [f"{result['episodes']} fresh episodes for each pair.", _players(result)[0]]
    parts.append(_table(title, np.array(result["returns"])))
    parts.append(
        f"self-play {result['self_play']:.4g}, cross-play {_estimate(result['cross_play'])}"
    )
    names = _names(method["runs"] for method in result.get("methods", []))
    for x in result.get("methods", []):
        parts.append(
            f"{_method(x['runs'], names)}\n"
            f"  self-play {_estimate(x['self_play'], x['self_play_interval'])}\n"
            f"  cross-play {_estimate(x['cross_play'], x['cross_play_interval'])}"
        )
    for pair in result.get("together", []):
        parts.append(
            f"{_method(pair['runs'], names)}\n  with {_method(pair['partners'], names)}\n"
            f"  earn {_estimate(pair['return_mean'], pair['interval'])}"
        )
    return "\n\n".join(parts)


def _estimate(value: float | None, interval: list[float] | None = None) -> str:
    if value is None:
        return "needs two members"
    spread = " ({:.0%} interval over seeds {:.4g} to {:.4g})"
    return f"{value:.4g}" + (spread.format(CONFIDENCE, *interval) if interval else "")


def _solved(result: Ratings) -> str:
    def shown(probabilities: list[float]) -> str:
        return " ".join(f"{p:.3f}" for p in probabilities)

    members = ", ".join(f"{x:.4f}" for x in result["members_nash_conv"])
    lines = [
        f"The mixtures have a NashConv of {result['nash_conv']:.4f}, and earn the first team "
        f"{result['value']:.4f}. The members' last policies have a NashConv of {members}."
    ]
    rows = []
    for team, strategy in result["strategies"].items():
        by_name = strategy if isinstance(strategy, dict) else {"": strategy}
        rows += [(team, name, shown(row)) for name, row in by_name.items()]
    if len(rows) > _MAX_SITUATIONS:
        return "\n".join([*lines, f"--json has the mixtures' play in all {len(rows)} situations."])
    lines.append("The mixtures play each action with these probabilities:")
    return "\n".join(lines + aligned(rows, "<<<", gap=1))


def _names(methods: Iterable[list[str]]) -> dict[str, str]:
    """Each method's name, by the folder of its first run."""
    firsts = list(dict.fromkeys(runs[0] for runs in methods))
    names = method_names([Folder(path).settings() for path in firsts], firsts)
    return dict(zip(firsts, names, strict=True))


def _method(runs: list[str], names: Mapping[str, str]) -> str:
    name, folders = names[runs[0]], ", ".join(runs)
    return folders if name == runs[0] else f"{name}: {folders}"


def _comparison(pair: Comparison, names: Mapping[str, str]) -> str:
    interval = pair["interval"]
    spread = "an interval needs two seeds of each"
    if interval:
        spread = f"{CONFIDENCE:.0%} interval over seeds {interval[0]:.1%} to {interval[1]:.1%}"
    return (
        f"{_method(pair['runs'], names)}\n  against {_method(pair['against'], names)}\n"
        f"  win {pair['win_rate']:.1%} ({spread})"
    )
