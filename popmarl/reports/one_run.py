"""The sections of a report on a single run. Each is there only where it applies.

- Exploitability, where teams compete. A solved game has the exact figure of the run's result,
  beside that of random play. Any other has the league's lower bound.
- Sweeps, if members differ in a hyperparameter.
- Test curves, in a game of one team: the return and statistics of episodes without exploration.
- Learning curves: returns and episode lengths in training, exploration included. They show each
  team's mean, and the range over its members.
- Against fixed opponents: `return_against_random`, and the win rates against `league.fixed`.
- Behaviour and ratings: the game's statistics, and Elo over time.
- Win rates: a heat map of ten snapshots and four members of each team, from newly played episodes.
  With more teams, the first team has one against each other team. A game without winners has
  returns, or cross-play.
- Places: maps of where each team's best member goes and where things end up, early and late in the
  run. They need the game's table columns `x` and `y`, which hide-and-seek has.
- Replayed levels: the starts of the levels that a curriculum replayed most, over the run.
- PBT lineage: which member copied which.
- Members: each member's hyperparameters and its final score, best first.
- A GIF of some episodes, the learner's diagnostics, and the run's settings.

To play new episodes, the report needs a checkpoint, and the code of any custom game or learner. If
either is missing, the page says so, and shows the sections that come from the logs, without final
scores. A diverged member has no final score either.

Exploiters count in no mean of results. They appear in the diagnostics, in the heat maps and, marked
and last, in the table of members.
"""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import tomli_w

from popmarl.core.errors import UserError
from popmarl.core.hooks import implements
from popmarl.envs.protocol import Env
from popmarl.evaluation import api
from popmarl.players.members import results_of
from popmarl.reports import captions, charts, exploitability
from popmarl.reports.charts import Chart
from popmarl.reports.estimates import of_members
from popmarl.reports.heat_maps import heat_maps
from popmarl.reports.places import places
from popmarl.reports.replayed import replayed_levels
from popmarl.reports.run_logs import Curve, RunLogs, is_against_fixed
from popmarl.reports.samples import Samples, thinned
from popmarl.reports.sheets import column_for
from popmarl.reports.sweeps import swept_values
from popmarl.storage.rows import Event

Context: TypeAlias = dict[str, Any]
"""What a part of `page.html` is filled in from."""

_LISTED_MEMBERS = 128  # of each team in the page. Its sheet has them all.
_RETURNS = ("episode_return", "replay_return", "episode_length")


def describe(logs: RunLogs) -> Context:
    names = list(dict.fromkeys(name for own in logs.curves.values() for name in own))
    names = [name for name in names if name != exploitability.NAME]
    statistics = logs.about["statistics"]
    swept = {team: list(swept_values([logs], team)) for team in logs.curves}
    kinds = {
        "learning": [name for name in _RETURNS if name in names],
        "tests": logs.tested,
        "fixed": list(filter(is_against_fixed, names)),
        "behaviour": [name for name in names if name in statistics],
    }
    shown = {
        kind: [_chart(logs, x, swept, logs.ranked) for x in own] for kind, own in kinds.items()
    }
    others = [name for name in names if not any(name in own for own in kinds.values())]
    shown["diagnostics"] = [_chart(logs, x, swept, np.ones_like(logs.ranked)) for x in others]
    return shown | {
        "path": logs.folder.path,
        "env": logs.settings["env"]["name"],
        "population": logs.settings["population"],
        "steps": logs.steps,
        "total": logs.settings["steps"],
        "diverged": [event for event in logs.events if event["event"] == "diverged"],
        "exploitability": attempt(lambda: exploitability.exploitability(logs)),
        "ratings": [_spread(logs, "Elo", logs.ratings, swept, logs.ranked)] if logs.ratings else [],
        "perturbed": [x for x in logs.about["hyperparameters"] if logs.has_pbt and x in names],
        "lineage": _lineage(logs),
        "members": [_members(logs, team) for team, own in logs.curves.items() if own],
        "heat_maps": attempt(lambda: [] if logs.fault else heat_maps(logs.run)),
        "places": attempt(lambda: [] if logs.fault else places(logs.run)),
        "levels": attempt(lambda: replayed_levels(logs)),
        "replay": attempt(lambda: _replay(logs)),
        "settings": tomli_w.dumps(logs.settings),
    }


def attempt(work: Callable[[], Any]) -> Context:
    """What is refused leaves the rest of the page standing, which says why."""
    try:
        return {"result": work()}
    except UserError as error:
        return {"refusal": str(error)}


def _chart(logs: RunLogs, name: str, swept: Mapping[str, list[str]], shown: np.ndarray) -> Chart:
    by_team = {team: own[name] for team, own in logs.curves.items() if name in own}
    return _spread(logs, name, by_team, swept, shown)


def _spread(
    logs: RunLogs,
    title: str,
    by_team: Mapping[str, Curve],
    swept: Mapping[str, list[str]],
    shown: np.ndarray,
) -> Chart:
    """`shown` is a mask of the members."""
    lines, teams = [], list(logs.curves)
    members = [f"member {number}" for number in np.flatnonzero(shown)]
    for team, curve in by_team.items():
        steps, values = (x[thinned(len(curve.steps))] for x in curve)
        diverged = (steps[:, None] >= logs.diverged_at(team)[shown]).sum(-1)
        tint = charts.colour(teams.index(team) if team in teams else 0, len(teams))
        summary = of_members(values[:, np.flatnonzero(shown)], diverged)
        lines.append(charts.Line(team, tint, steps, summary, members))
    caption = captions.of_figure([x.summary for x in lines], "Band", True, logs.members_interact)
    caption += captions.EXPLOITERS * (not shown.all())
    caption += captions.pooling(name for team in by_team for name in swept.get(team, ()))
    return charts.curves(title, lines, True, caption)


def _lineage(logs: RunLogs) -> list[Chart]:
    copies: dict[str, list[Event]] = {}
    for event in logs.events:
        if event["event"] == "copy":
            copies.setdefault(event["team"], []).append(event)
    population = logs.settings["population"]
    return [charts.lineage(team, own, population, logs.steps) for team, own in copies.items()]


def _members(logs: RunLogs, team: str) -> Context:
    """The best first and exploiters last, with the last values of their hyperparameters."""
    curves, samples = logs.curves[team], Samples([logs], team, one_run=True)
    (scores,), (diverged,), measure = samples.finals, samples.diverged, samples.measure
    names = [name for name in logs.about["hyperparameters"] if name in curves]
    sheet = [
        {"member": member}
        | ({measure: scores[member]} if measure else {})
        | {"diverged": int(diverged[member]), "exploiter": int(not logs.ranked[member])}
        | {column_for(name): curves[name].values[-1, member] for name in names}
        for member in np.lexsort((-scores, ~logs.ranked))
    ]
    about = samples.how_scored if measure else None
    listed = {"rows": sheet[:_LISTED_MEMBERS], "sheet": sheet, "about": about}
    return {"team": team, "measure": measure, "names": names} | listed


def _replay(logs: RunLogs) -> str | None:
    """That of a finished run, or else one that is drawn now, from the newest save."""
    stored = logs.folder.gif
    if logs.steps >= logs.settings["steps"] and stored.is_file():
        data = stored.read_bytes()
        if data.startswith(b"GIF8"):
            return charts.embedded(data, "gif")
    if logs.fault or not implements(logs.run.plan.env, Env.render):
        return None
    with tempfile.TemporaryDirectory() as scratch:
        drawn = api.watch(logs.run, Path(scratch, "a.gif"), policy=results_of(logs.run))
        return charts.embedded(drawn.read_bytes(), "gif")
