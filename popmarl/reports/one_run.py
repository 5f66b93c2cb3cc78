"""What the page shows of a single run."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tomli_w

from popmarl.envs.protocol import Env
from popmarl.errors import UserError
from popmarl.evaluation import api
from popmarl.hooks import implements
from popmarl.reports import captions, charts
from popmarl.reports.estimates import of_members
from popmarl.reports.heat_maps import heat_maps
from popmarl.reports.replayed import replayed_levels
from popmarl.reports.run_logs import Curve, RunLogs, is_against_fixed
from popmarl.reports.samples import thinned
from popmarl.reports.sweeps import swept_values
from popmarl.storage.rows import Event, measure_of

Context: TypeAlias = dict[str, Any]
"""What a part of `page.html` is filled in from."""

_LISTED_MEMBERS = 128  # of each team in the page. Its sheet has them all.
_RETURNS = ("episode_return", "replay_return", "episode_length")


def describe(logs: RunLogs) -> Context:
    names = list(dict.fromkeys(name for own in logs.curves.values() for name in own))
    statistics = logs.about["statistics"]
    swept = {team: list(swept_values([logs], team)) for team in logs.curves}
    kinds = {
        "learning": [name for name in _RETURNS if name in names],
        "fixed": list(filter(is_against_fixed, names)),
        "behaviour": [name for name in names if name in statistics],
    }
    kinds["diagnostics"] = [n for n in names if not any(n in kind for kind in kinds.values())]
    shown = {kind: [_chart(logs, name, swept) for name in own] for kind, own in kinds.items()}
    return shown | {
        "path": logs.folder.path,
        "env": logs.settings["env"]["name"],
        "population": logs.settings["population"],
        "steps": logs.steps,
        "total": logs.settings["steps"],
        "diverged": [event for event in logs.events if event["event"] == "diverged"],
        "ratings": [_spread(logs, "Elo", logs.ratings, swept)] if logs.ratings else [],
        "perturbed": [x for x in logs.about["hyperparameters"] if logs.has_pbt and x in names],
        "lineage": _lineage(logs),
        "members": [_members(logs, team) for team, own in logs.curves.items() if own],
        "heat_maps": attempt(lambda: heat_maps(logs.run)),
        "levels": attempt(lambda: replayed_levels(logs)),
        "replay": attempt(lambda: _replay(logs)),
        "settings": tomli_w.dumps(logs.settings),
    }


def attempt(work: Callable[[], Any]) -> Context:
    """Games can't be played before the first save, or without the run's code. The page says so."""
    try:
        return {"result": work()}
    except UserError as error:
        return {"refusal": str(error)}


def _chart(logs: RunLogs, name: str, swept: Mapping[str, list[str]]) -> charts.Chart:
    by_team = {team: own[name] for team, own in logs.curves.items() if name in own}
    return _spread(logs, name, by_team, swept)


def _spread(
    logs: RunLogs, title: str, by_team: Mapping[str, Curve], swept: Mapping[str, list[str]]
) -> charts.Chart:
    lines, teams = [], list(logs.curves)
    for team, curve in by_team.items():
        steps, values = (x[thinned(len(curve.steps))] for x in curve)
        diverged = (steps[:, None] >= logs.diverged_at(team)).sum(-1)
        tint = charts.colour(teams.index(team) if team in teams else 0, len(teams))
        members = [f"member {number}" for number in range(values.shape[1])]
        lines.append(charts.Line(team, tint, steps, of_members(values, diverged), members))
    summaries, interact = [line.summary for line in lines], logs.members_interact
    caption = captions.of_figure(summaries, "Band", True, interact, captions.LEFT_OUT)
    caption += captions.pooling(name for team in by_team for name in swept.get(team, ()))
    return charts.curves(title, lines, True, caption)


def _lineage(logs: RunLogs) -> list[charts.Chart]:
    copies: dict[str, list[Event]] = {}
    for event in logs.events:
        if event["event"] == "copy":
            copies.setdefault(event["team"], []).append(event)
    population = logs.settings["population"]
    return [charts.lineage(team, own, population, logs.steps) for team, own in copies.items()]


def _members(logs: RunLogs, team: str) -> Context:
    """The best first, with the last values of their hyperparameters."""
    curves, diverged = logs.curves[team], np.isfinite(logs.diverged_at(team))
    measure = measure_of(curves)
    scores = np.where(diverged, np.nan, curves[measure].final() if measure in curves else np.nan)
    names = [name for name in logs.about["hyperparameters"] if name in curves]
    sheet = [
        {"member": member, measure: scores[member], "diverged": int(diverged[member])}
        | {name: curves[name].values[-1, member] for name in names}
        for member in np.argsort(-scores, kind="stable")
    ]
    rows = sheet[:_LISTED_MEMBERS]
    return {"team": team, "measure": measure, "names": names, "rows": rows, "sheet": sheet}


def _replay(logs: RunLogs) -> str | None:
    """That of a finished run, or else one that is drawn now, from the newest save."""
    stored = logs.folder.gif
    if logs.steps >= logs.settings["steps"] and stored.is_file():
        data = stored.read_bytes()
        if data.startswith(b"GIF8"):
            return charts.embedded(data, "gif")
    if not implements(logs.run.plan.env, Env.render):
        return None
    with tempfile.TemporaryDirectory() as scratch:
        return charts.embedded(api.watch(logs.run, Path(scratch, "a.gif")).read_bytes(), "gif")
