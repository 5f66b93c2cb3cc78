"""One team's figures over a group's seeds. Members are chosen by a mask, [run, member].

Only what was measured counts. A member that has diverged is left out from then on, and is counted.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from popmarl.reports import captions
from popmarl.reports.estimates import Summary, mean_of_known, of_members, of_seeds
from popmarl.reports.finals import Earned, Finals
from popmarl.reports.run_logs import RunLogs

MAX_POINTS = 400  # on a line


def thinned(count: int, most: int = MAX_POINTS) -> np.ndarray:
    """The places of the points that are drawn, among which are the first and the last."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


class Samples:
    def __init__(self, runs: Sequence[RunLogs], team: str, one_run: bool) -> None:
        """With `one_run` a band is the range over members, and otherwise an interval over seeds."""
        self._runs, self._team, self._one_run = runs, team, one_run
        self.everyone = np.stack([logs.ranked for logs in runs])
        """All but the exploiters."""
        self._diverged_at = np.stack([logs.diverged_at(team) for logs in runs])
        self.diverged: np.ndarray = np.isfinite(self._diverged_at)

    def over_time(self, name: str, members: np.ndarray) -> tuple[np.ndarray, Summary] | None:
        """A metric's steps, and the summary at each. None if these members never logged it."""
        curves = [logs.curves.get(self._team, {}).get(name) for logs in self._runs]
        pairs = [(curve, own) for curve, own in zip(curves, members, strict=True) if curve]
        known = [curve.steps[np.isfinite(curve.values[:, own]).any(1)] for curve, own in pairs]
        steps = np.unique(np.concatenate([[], *known]))
        for logs in self._runs:  # seeds may log at different intervals, and end at different steps
            outside = (steps < min(logs.points, default=0)) | (steps > logs.steps)
            steps = steps[outside | np.isin(steps, logs.points)]
        if not len(steps := steps[thinned(len(steps))]):
            return None
        values = np.full((len(steps), *members.shape), np.nan)
        for place, curve in enumerate(curves):
            if curve:
                values[np.isin(steps, curve.steps), place] = curve.values[
                    np.isin(curve.steps, steps)
                ]
        lost = steps[:, None, None] >= self._diverged_at
        return steps, self._summary(np.where(members, values, np.nan), lost & members)

    @property
    def finals(self) -> np.ndarray:
        """Each member's final score, or NaN, [run, member]."""
        found = np.full(self.diverged.shape, np.nan)
        for place, logs in enumerate(self._runs):
            if logs.finals:
                found[place] = logs.finals.of_members[self._team].scores
        return np.where(self.diverged, np.nan, found)

    @property
    def measure(self) -> str | None:
        """What the final scores are, unless no seed has any."""
        return next((logs.finals.measure for logs in self._runs if logs.finals), None)

    @property
    def how_scored(self) -> str:
        return captions.of_finals([logs.finals for logs in self._runs if logs.finals])

    @property
    def has_mixtures(self) -> bool:
        return any(logs.finals and logs.finals.of_mixture for logs in self._runs)

    @functools.cached_property
    def by_seed(self) -> Summary:
        """The final scores of whole runs. Where the result is a mixture, it stands for them."""
        values = np.where(self.everyone, self.finals, np.nan)
        for own, logs in zip(values, self._runs, strict=True):
            if logs.finals and logs.finals.of_mixture and np.isfinite(own).any():
                own[np.isfinite(own)] = logs.finals.of_mixture(self._team).scores
        return self._summary(values[None], (self.everyone & self.diverged)[None])

    @property
    def final_stats(self) -> list[Mapping[str, float]]:
        """The game's statistics in the episodes behind each seed's score, if it has one."""

        def of(finals: Finals) -> Earned:
            return (finals.of_mixture or finals.of_members.__getitem__)(self._team)

        scored = zip(self._runs, np.isfinite(self.by_seed.singles[0]), strict=True)
        return [of(logs.finals).stats if logs.finals and has else {} for logs, has in scored]

    def at_end(self, cells: Sequence[np.ndarray]) -> Summary:
        """The final scores, with a point for each choice of members."""
        chosen = np.array(cells)
        return self._summary(np.where(chosen, self.finals, np.nan), chosen & self.diverged)

    def _summary(self, values: np.ndarray, diverged: np.ndarray) -> Summary:
        """Both are [point, run, member]."""
        if self._one_run:
            return of_members(values[:, 0], diverged.sum((1, 2)))
        members = np.isfinite(values).sum((1, 2))
        return of_seeds(mean_of_known(values), members, diverged.sum((1, 2)))
