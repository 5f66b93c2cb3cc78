"""Where each team goes, and where things end up, early and late in a run.

It reads a game's `table_columns`: `x` and `y` for an agent, and `NAME_x` and `NAME_y` for a thing.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.colors import LinearSegmentedColormap, PowerNorm

from popmarl.arrays.trees import take
from popmarl.envs.protocol import Env
from popmarl.matches import recording
from popmarl.matches.table import Columns, table_of
from popmarl.players.members import snapshots_of
from popmarl.players.saved_run import SavedRun
from popmarl.policies.policy import Lineup, Policy
from popmarl.reports import charts
from popmarl.runtime import waiting
from popmarl.storage.player_names import BEST

EPISODES, _STEPS = 64, 500  # in each of which the steps after so many are left out
_BINS = 24  # along each axis, unless the places are fewer whole numbers


class Visits(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def places(run: SavedRun) -> list[charts.Chart]:
    env = run.plan.env
    if not _has_places(env):
        return []
    times = _early_and_late(run)
    lineup: Lineup = {x.name: [own[x.name] for own in times.values()] for x in env.teams}
    count = EPISODES * len(times)  # in which the times take turns
    with waiting.task("mapping episodes") as task:
        played = recording.record(env, [lineup], count, 0, None, _STEPS)
        table = table_of(env, [lineup], task.count(played, count), count)
    turn = table["episode"] % len(times)
    found = {when: visits(take(table, turn == place)) for place, when in enumerate(times)}
    if not (everywhere := [x for own in found.values() for x in own.values()]):
        return []
    edges = [_edges(np.concatenate(along)) for along in zip(*everywhere, strict=True)]
    titles = list(dict.fromkeys(title for own in found.values() for title in own))
    players = ", then ".join(" and ".join(x.name for x in own.values()) for own in times.values())
    return [
        _chart(title, charts.colour(number, len(titles)), edges, found, players)
        for number, title in enumerate(titles)
    ]


def visits(table: Columns) -> dict[str, Visits]:
    """Each team's places while it acts, and each kind of thing's at an episode's last step."""
    found: dict[str, Visits] = {}
    for team in dict.fromkeys(table["team"].tolist()):
        rows = (table["team"] == team) & table["active"]
        found[f"Where the {team} go"] = Visits(table["x"][rows], table["y"][rows])
    lengths = np.zeros(table["episode"].max() + 1, int)
    np.maximum.at(lengths, table["episode"], table["step"])
    last = table["step"] == lengths[table["episode"]]
    things = [name[:-2] for name in table if name.endswith("_x") and f"{name[:-2]}_y" in table]
    for kind in dict.fromkeys(map(_kind, things)):
        own = [thing for thing in things if _kind(thing) == kind]
        ends = (np.concatenate([table[f"{x}_{axis}"][last] for x in own]) for axis in "xy")
        found[f"Where each {kind} ends up"] = Visits(*ends)
    known = {title: np.isfinite(own).all(0) for title, own in found.items()}
    return {x: Visits(*np.array(found[x])[:, rows]) for x, rows in known.items() if rows.any()}


def _kind(thing: str) -> str:
    return thing.rstrip("0123456789").rstrip("_")


def _has_places(env: Env) -> bool:
    columns = jax.eval_shape(lambda: env.table_columns(env.reset(jax.random.key(0))))
    return any({"x", "y"} <= own.keys() for own in columns.values())


def _early_and_late(run: SavedRun) -> dict[str, dict[str, Policy]]:
    """Each team's best member, and its own snapshot nearest to a tenth of the run.

    That member is the team's result, unless that is a mixture, which has no snapshots.
    """
    late = {team: run.policy(team, BEST) for team in run.plan.players}
    early: dict[str, Policy] = {}
    for team, member in late.items():
        number, kept = member._about.get("member"), snapshots_of(run, team).values()
        if own := [x for x in kept if x._about and x._about["member"] == number]:
            early[team] = min(own, key=lambda x: abs(x._about["steps"] - run.steps / 10))
    times = (
        {f"{max(x._about['steps'] for x in early.values()):,} steps": late | early} if early else {}
    )
    return times | {f"{run.steps:,} steps": late}


def _edges(values: np.ndarray) -> np.ndarray:
    low, high = values.min(), values.max()
    if high - low < 4 * _BINS and (high == low or not (values % 1).any()):
        return np.arange(low - 0.5, high + 1)
    return np.linspace(low, high, _BINS + 1)


def _chart(
    title: str,
    tint: str,
    edges: Sequence[np.ndarray],
    found: Mapping[str, Mapping[str, Visits]],
    players: str,
) -> charts.Chart:
    """One panel for each time, side by side and on one scale."""
    shares = {
        when: np.histogram2d(*own[title], bins=edges)[0].T / len(own[title].x)
        for when, own in found.items()
        if title in own
    }
    across, down = ((x[:-1] + x[1:]) / 2 for x in edges)
    most = max(x.max() for x in shares.values())

    def draw(axes: Any) -> None:
        axes.set_axis_off()
        colours = LinearSegmentedColormap.from_list("", ["white", tint, "black"])
        for place, (when, own) in enumerate(shares.items()):
            panel = axes.inset_axes((place / len(shares) + 0.01, 0, 1 / len(shares) - 0.02, 0.9))
            extent = (edges[0][0], edges[0][-1], edges[1][-1], edges[1][0])
            norm = PowerNorm(0.5, 0, 1.5 * most)
            panel.imshow(own, colours, norm, extent=extent, interpolation="none")
            panel.set(xticks=[], yticks=[])
            panel.yaxis.set_inverted(not (down % 1).any())  # whole numbers are a grid's rows
            panel.set_title(when, fontsize="small")

    caption = f"Played by {players}, in {EPISODES} episodes each. "
    caption += f"The darkest place has {most:.0%} of its panel."
    sheet = [
        {"after": when, "x": float(across[column]), "y": float(down[row]), "share": float(share)}
        for when, own in shares.items()
        for (row, column), share in np.ndenumerate(own)
    ]
    return charts.Chart(title, draw, [], caption, sheet)
