"""What a report shows of runs in several games: each game by itself, and the IQM over them all.

Each game has a part with its curves and final scores. No games are played between the methods, and
no single run is shown in full.

- A method is known across games by its `log.label`, or else by its learner's name.
- Variants of one game, such as SMAX's maps, count as several games. But if each variant has only
  one method, and no two share a label, they are compared in one chart.
- In each game, the seeds' final scores are scaled from 0 for the worst to 1 for the best. In a game
  of several teams, the first team that learns counts.
- A method's figure is the interquartile mean (IQM) over all seeds of all games, so a game with more
  seeds counts for more. Its interval is from a stratified bootstrap, which resamples each game's
  seeds apart (Agarwal et al., 2021).
- A method is left out of the ranking if it lacks a final score in some game, or if its score is of
  another kind than the first method's: a plain return, one against random players, or one over all
  seats. The page says so.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from popmarl.policies.policy import group_equal
from popmarl.ratings import comparison
from popmarl.reports import captions, charts, estimates, groups
from popmarl.reports.groups import Group
from popmarl.reports.one_run import Context
from popmarl.reports.run_logs import RunLogs
from popmarl.reports.samples import Samples

Game: TypeAlias = list[Sequence[RunLogs]]
"""The runs of each method in one game."""


def by_game(methods: Sequence[Sequence[RunLogs]]) -> list[Game]:
    """Variants of one game stay together if they are themselves what is compared."""
    settings = [runs[0].settings for runs in methods]
    places = group_equal([x["env"] for x in settings])
    labels = list(filter(None, map(comparison.label_of, settings)))
    one_name = len({x["env"]["name"] for x in settings}) == 1
    if one_name and len(places) == len(methods) and len(set(labels)) == len(labels):
        return [list(methods)]
    return [[methods[place] for place in own] for own in places]


def describe(games: Sequence[Game]) -> Context:
    names = [_method_names(game) for game in games]
    known = list(dict.fromkeys(name for own in names for name in own))
    colours = {name: charts.colour(place, len(known)) for place, name in enumerate(known)}
    grouped = {
        title: [Group(name, colours[name], runs) for name, runs in zip(own, game, strict=True)]
        for title, own, game in zip(_titles(games), names, games, strict=True)
    }
    return {
        "games": {title: groups.from_logs(own) for title, own in grouped.items()},
        "overall": _overall(grouped, colours),
    }


def _titles(games: Sequence[Game]) -> list[str]:
    """A game's name, and the options that tell it from others of that name."""
    tables = [game[0][0].settings["env"] for game in games]
    titles = [str(table["name"]) for table in tables]
    for places in (x for x in group_equal(titles) if len(x) > 1):
        folders = [games[place][0][0].folder.path for place in places]
        options = comparison.method_names([{"env": tables[place]} for place in places], folders)
        for place, own in zip(places, options, strict=True):
            titles[place] += f" {own}"
    return titles


def _method_names(game: Game) -> list[str]:
    """Each game has its own defaults, so a method is known by its label, or else by its learner."""
    settings = [runs[0].settings for runs in game]
    names = [comparison.label_of(x) or str(x["learner"]["name"]) for x in settings]
    full = comparison.method_names(settings, [runs[0].folder.path for runs in game])
    return [x if names.count(x) == 1 else y for x, y in zip(names, full, strict=True)]


def _seed_scores(methods: Sequence[Group]) -> dict[str, np.ndarray]:
    """In one game, of the first team that learns. Only scores of the first one's kind count."""
    team = next((team for group in methods for logs in group.runs for team in logs.curves), "")
    found, measure = {}, None
    for group in (x for x in methods if all(team in logs.curves for logs in x.runs)):
        samples = Samples(group.runs, team, one_run=False)
        scores, measure = samples.by_seed.singles[0], measure or samples.measure
        if samples.measure == measure and np.isfinite(scores).any():
            found[group.label] = scores[np.isfinite(scores)]
    return found


def _overall(games: Mapping[str, Sequence[Group]], colours: Mapping[str, str]) -> Context:
    """Only a method that has scores in every game counts."""
    scores = {title: _seed_scores(own) for title, own in games.items()}
    whole = [name for name in colours if all(name in own for own in scores.values())]
    found: Context = {"left_out": [name for name in colours if name not in whole], "rows": []}
    if len(whole) < 2:  # a scale from the worst to the best says nothing of a single method
        return found

    scaled = [estimates.from_0_to_1([own[name] for name in whole]) for own in scores.values()]
    counts = [len(x) for own in scaled for x in own]
    for name, strata in zip(whole, zip(*scaled, strict=True), strict=True):
        value, low, high = map(float, estimates.over_games(strata))
        band = captions.STRATIFIED if min(map(len, strata)) > 1 else None
        row = {"method": name, "value": value, "low": band and low, "high": band and high}
        row |= {"band": band, "seeds": sum(map(len, strata))}
        found["rows"].append(row)
    caption = captions.of_games(len(games), counts)
    chart = charts.intervals("IQM over the games", found["rows"], colours, caption)
    return found | {"chart": chart}
