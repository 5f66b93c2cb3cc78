"""A round robin's result, in words and tables."""

import numpy as np

from popmarl.runs.comparison import CONFIDENCE
from popmarl.runs.sources import Table

_MAX_COLUMNS = 24  # of the win rates; more would not fit a terminal


def standings(result: Table) -> str:
    games = result["episodes"]
    parts = [
        f"{games} fresh episodes for each pair." if games else "The table is exact.",
        *(_ratings(result, team) for team in result["players"]),
        _win_rates(result),
    ]
    if "nash_conv" in result:
        parts.append(_solved(result))
    if by_run := result.get("nash_conv_by_run"):
        parts.append("\n".join(f"{run} alone: NashConv {x:.4f}" for run, x in by_run.items()))
    parts += map(_comparison, result.get("comparisons", ()))
    return "\n\n".join(parts)


def _ratings(result: Table, team: str) -> str:
    names = result["players"][team]
    width, sampled = max(map(len, names)), bool(result["episodes"])
    interval = f"{CONFIDENCE:.0%} interval"
    lines = [f"{'':3}  {team:{width}}  {'Elo':>6}  {interval:>14}  mixture  α-rank"]
    for place, name in enumerate(names):
        rating, (low, high), share, rank = (
            result[key][team][place] for key in ("elo", "elo_intervals", "mixture", "alpha_rank")
        )
        interval = f"{round(low)} to {round(high)}" if sampled else "exact"
        lines.append(
            f"{place:3}  {name:{width}}  {round(rating):6}  {interval:>14}  "
            f"{share:7.3f}  {rank:6.3f}"
        )
    return "\n".join(lines)


def _win_rates(result: Table) -> str:
    (first, second), table = result["players"], np.array(result["win_rates"])
    rows, columns = (
        np.linspace(0, size - 1, min(size, _MAX_COLUMNS)).round().astype(int)
        for size in table.shape
    )
    lines = [f"Win rates in percent of {first} (rows) against {second} (columns), by number."]
    if max(table.shape) > _MAX_COLUMNS:
        lines.append("This is a selection, and --json has them all.")
    lines.append("    " + "".join(f"{column:4}" for column in columns))
    lines += [f"{r:3} " + "".join(f"{100 * x:4.0f}" for x in table[r, columns]) for r in rows]
    return "\n".join(lines)


def _solved(result: Table) -> str:
    def shown(probabilities: list[float]) -> str:
        return " ".join(f"{p:.3f}" for p in probabilities)

    lines = [
        f"The mixtures have a NashConv of {result['nash_conv']:.4f}, and earn the first team "
        f"{result['value']:.4f}. They play each action with these probabilities:"
    ]
    for team, strategy in result["strategies"].items():
        by_name = strategy if isinstance(strategy, dict) else {"": strategy}
        lines += [f"{team:6} {name:3} {shown(row)}" for name, row in by_name.items()]
    return "\n".join(lines)


def _comparison(pair: Table) -> str:
    interval = pair["interval"]
    spread = "an interval needs two seeds of each"
    if interval:
        spread = f"{CONFIDENCE:.0%} interval over seeds {interval[0]:.1%} to {interval[1]:.1%}"
    return (
        f"{', '.join(pair['runs'])}\n  against {', '.join(pair['against'])}\n"
        f"  win {pair['win_rate']:.1%} ({spread})"
    )
