"""What a report shows of several runs in one game.

Runs that differ only in `seed`, `devices`, `devices_per_member`, `tuning`, `log` and `checkpoint`
form one group. Two runs with the same settings and the same seed go in separate groups, each with
the rest of its folder of seeds. So do runs with different labels.

A group is named by its `log.label`. Without one, or if several share it, it is named by up to three
of the settings in which the groups differ, such as `league.matchmaking.name=latest`. Settings that
follow from another difference, such as the options of another learner, are left out of the name. A
table lists every difference. Groups whose names would be equal also get their first folder.

- Each seed's final score is the mean over its members, or that of its mixture where that is its
  result. A group has the interquartile mean of those, and their mean and standard deviation. If its
  seeds have taken different numbers of steps, the report gives their range. The game's
  statistics in the same episodes, such as a win rate, get their mean and standard deviation too.
- Each point of a curve rests on the seeds that have logged a value there. Nothing is interpolated.
- A seed that is missing or can't be read is left out. One that has diverged, or has no sound
  checkpoint, counts only in the curves. The top of the page names both kinds.
- One run of each group, the first that can play, is then shown in full.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from popmarl.core.errors import UserError
from popmarl.ratings import comparison, cross_play, ratings
from popmarl.ratings.rated_players import open_runs
from popmarl.reports import captions, charts
from popmarl.reports.estimates import Summary
from popmarl.reports.heat_maps import CROSS_PLAYERS, episodes_for
from popmarl.reports.one_run import Context, attempt
from popmarl.reports.run_logs import RunLogs, is_against_fixed
from popmarl.reports.samples import Samples
from popmarl.reports.sweeps import sweeps, swept_values


class Group(NamedTuple):
    label: str
    colour: str
    runs: Sequence[RunLogs]

    @property
    def seeds(self) -> list[str]:
        return [f"seed {logs.settings['seed']}" for logs in self.runs]

    @property
    def diverged(self) -> list[str]:
        return [
            f"{event['team']}/{event['member']} of {seed}"
            for logs, seed in zip(self.runs, self.seeds, strict=True)
            for event in logs.events
            if event["event"] == "diverged"
        ]


def grouped(runs: Sequence[RunLogs]) -> list[list[RunLogs]]:
    methods = [comparison.method_of(x.settings, x.given.plan.code if x.given else {}) for x in runs]
    seeds = [logs.settings.get("seed") for logs in runs]
    groups = comparison.by_method(methods, seeds, [logs.folder.path for logs in runs])
    return [[runs[place] for place in places] for places in groups]


def describe(by_group: Sequence[Sequence[RunLogs]]) -> Context:
    settings = [x[0].settings for x in by_group]
    names = comparison.method_names(settings, [x[0].folder.path for x in by_group])
    if len(names) == 1:
        names = [comparison.label_of(settings[0]) or "all seeds"]
    groups = [
        Group(name, charts.colour(place, len(names)), own)
        for place, (name, own) in enumerate(zip(names, by_group, strict=True))
    ]
    playing = [x._replace(runs=own) for x in groups if (own := [r for r in x.runs if not r.fault])]
    return from_logs(groups) | {
        "cross_play": attempt(lambda: playing and _cross_play(playing)),
        "duels": attempt(lambda: playing and _duels(playing)),
    }


def from_logs(groups: Sequence[Group]) -> Context:
    """All but the games between the groups."""
    runs = [logs for group in groups for logs in group.runs]
    samples = {
        team: [(x, Samples(x.runs, team, one_run=False)) for x in groups if _has(x.runs, team)]
        for team in dict.fromkeys(team for logs in runs for team in logs.curves)
    }
    finals = [
        _finals(team, measure, [pair for pair in found if pair[1].measure == measure])
        for team, found in samples.items()
        for measure in dict.fromkeys(x.measure for _, x in found)
        if measure
    ]
    tested = {name for logs in runs for name in logs.tested}
    curves = {x: _curves(*x, samples[x[0]]) for x in _columns(runs)}
    return {
        "groups": groups,
        "differences": comparison.differing([x.runs[0].settings for x in groups]),
        "sweeps": [(group.label, sweeps(group.runs)) for group in groups],
        "finals": finals,
        "tests": [x for (_, name), x in curves.items() if x and name in tested],
        "charts": [x for (_, name), x in curves.items() if x and name not in tested],
    }


def _has(runs: Sequence[RunLogs], team: str) -> bool:
    return any(team in logs.curves for logs in runs)


def _columns(runs: Sequence[RunLogs]) -> list[tuple[str, str]]:
    """Exploitability, each team's results against fixed opponents, its return, and statistics."""
    found = {}
    for logs in runs:
        for team, curves in logs.curves.items():
            first = team == next(iter(logs.curves))  # both teams' games have the same statistics
            for name in curves:
                kinds = [first and name == "exploitability", is_against_fixed(name)]
                kinds.append(name in ("episode_return", *logs.tested[:1]))
                kinds.append(first and name in (*logs.about["statistics"], *logs.tested))
                if any(kinds):
                    found[team, name] = kinds.index(True)
    return sorted(found, key=found.__getitem__)


def _curves(team: str, name: str, found: Sequence[tuple[Group, Samples]]) -> charts.Chart | None:
    lines = [
        charts.Line(x.label, x.colour, *own, x.seeds)
        for x, samples in found
        if (own := samples.over_time(name, samples.everyone))
    ]
    if not lines:
        return None
    caption = _caption([x.summary for x in lines], "Band", team, found)
    return charts.curves(f"{team}: {name}", lines, False, caption)


def _finals(team: str, measure: str, found: Sequence[tuple[Group, Samples]]) -> Context:
    summaries = [samples.by_seed for _, samples in found]
    rows, sheet = [], []
    for (group, _), summary in zip(found, summaries, strict=True):
        steps = [logs.finals.steps for logs in group.runs if logs.finals]
        row: Context = {"group": group.label, "team": team, "measure": measure}
        row |= {"steps": min(steps), "most_steps": max(steps)} | charts.numbers(summary, 0, False)
        seeds = [logs.settings["seed"] for logs in group.runs]
        each = [x for x in zip(seeds, summary.singles[0], strict=True) if np.isfinite(x[1])]
        row |= _mean_and_std([score for _, score in each])
        rows.append(row | {"colour": group.colour, "each": each})
        sheet.append(row | dict(zip(group.seeds, summary.singles[0], strict=True)))
    caption = captions.of_finals([x.finals for group, _ in found for x in group.runs if x.finals])
    caption += captions.of_mixtures([x.label for x, own in found if own.has_mixtures])
    caption += " " + _caption(summaries, "Low to high", team, found)
    table = {"team": team, "measure": measure, "rows": rows, "sheet": sheet, "caption": caption}
    return table | {"stats": _final_stats(team, found)}


def _final_stats(team: str, found: Sequence[tuple[Group, Samples]]) -> list[Context]:
    """A row for each statistic and group, in that order."""
    stats = [(group, samples.final_stats) for group, samples in found]
    rows = []
    for name in dict.fromkeys(name for _, seeds in stats for own in seeds for name in own):
        for group, seeds in stats:
            values = [own.get(name, np.nan) for own in seeds]
            known = list(filter(np.isfinite, values))
            row: Context = {"statistic": name, "group": group.label, "team": team}
            row |= _mean_and_std(known) | {"seeds": len(known)}
            rows.append(row | dict(zip(group.seeds, values, strict=True)))
    return rows


def _mean_and_std(values: Sequence[float]) -> Context:
    std = np.std(values, ddof=1) if len(values) > 1 else np.nan
    return {"mean": np.mean(values) if values else np.nan, "std": std}


def _caption(
    summaries: Sequence[Summary], mark: str, team: str, found: Sequence[tuple[Group, Samples]]
) -> str:
    said = captions.of_figure(summaries, mark, False, False)
    said += captions.EXPLOITERS * (not all(samples.everyone.all() for _, samples in found))
    return said + captions.pooling(name for x, _ in found for name in swept_values(x.runs, team))


def _label(groups: Sequence[Group], folders: list[str]) -> str:
    """Of the method that has these runs."""
    return next((x.label for x in groups if str(x.runs[0].folder.path) == folders[0]), folders[0])


def _cross_play(groups: Sequence[Group]) -> list[Context]:
    if not cross_play.applies(groups[0].runs[0].run.plan.env):
        return []
    runs = [logs.run for group in groups for logs in group.runs]
    if len(runs) > CROSS_PLAYERS:
        raise UserError(f"A report seats at most {CROSS_PLAYERS} runs. Use `popmarl league`.")
    members, rows = CROSS_PLAYERS // len(runs), []
    episodes = episodes_for(sum(min(run.plan.population, members) for run in runs))
    found = cross_play.cross_play(open_runs(runs, trust=False), 0, episodes, 0, members)

    def add(
        own: list[str], partners: str, value: float | None, interval: list[float] | None
    ) -> None:
        low, high = interval or (None, None)
        band = {"low": low, "high": high, "band": captions.INTERVAL if interval else None}
        if value is not None:
            rows.append({"group": _label(groups, own), "partners": partners, "value": value} | band)

    for x in found["methods"]:
        add(x["runs"], "themselves", x["self_play"], x["self_play_interval"])
        add(x["runs"], "each other", x["cross_play"], x["cross_play_interval"])
    for pair in found["together"]:
        add(pair["runs"], _label(groups, pair["partners"]), pair["return_mean"], pair["interval"])
    return rows


def _duels(groups: Sequence[Group]) -> list[Context]:
    """Each pair of groups in fresh games."""
    if len(groups) == 1 or not groups[0].runs[0].run.plan.league.competitive:
        return []
    runs, rows = [logs.run for group in groups for logs in group.runs], []
    for pair in ratings.league(*runs, snapshots=0)["comparisons"]:
        own, other = pair["runs"], pair["against"]
        low, high = pair["interval"] or (None, None)
        rows.append(
            {"group": _label(groups, own), "against": _label(groups, other)}
            | {"win_rate": pair["win_rate"], "low": low, "high": high}
            | {"seeds": len(own), "seeds_against": len(other)}
            | {"band": captions.INTERVAL if pair["interval"] else None}
        )
    return rows
