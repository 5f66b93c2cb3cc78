"""A run as its logs tell it. Reading them imports nothing that the run names."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from popmarl.errors import UserError
from popmarl.evaluation.player_spec import open_run
from popmarl.evaluation.saved_run import SavedRun
from popmarl.league.partners import OWN_POOLS
from popmarl.storage.folder import Folder
from popmarl.storage.logs import read_log
from popmarl.storage.rows import Event, Row, figures
from popmarl.storage.stored_settings import require_own, require_unedited

_LAST_SHARE = 0.1  # of a run's log points, over which its final figures are taken


def is_against_fixed(name: str) -> bool:
    return name == "return_against_random" or name.startswith(("win_rate_against_", "return_with_"))


def is_score(name: str) -> bool:
    """Whether more of this metric is known to be better."""
    return name == "episode_return" or is_against_fixed(name)


def note_divergence(since: dict[tuple[str, int], int], event: Event) -> None:
    """Keep the steps at which members diverged, by team and member, until they are replaced."""
    if event["event"] == "diverged":
        since[event["team"], event["member"]] = event.get("steps", 0)
    elif event["event"] in ("copy", "reset"):
        since.pop((event["team"], event["member"]), None)


class Curve(NamedTuple):
    steps: np.ndarray  # [point], only those at which some member has a value
    values: np.ndarray  # [point, member], and NaN where there is none

    def final(self, until: float = np.inf) -> np.ndarray:
        """Each member's mean over the last log points, up to that many steps."""
        values = self.values[: max(np.count_nonzero(self.steps <= until), 1)]
        last = np.ma.masked_invalid(values[-max(round(_LAST_SHARE * len(values)), 1) :])
        return np.asarray(last.mean(0).filled(np.nan))


class RunLogs:
    def __init__(self, target: str | Path | SavedRun, trust: bool) -> None:
        self.given = target if isinstance(target, SavedRun) else None
        self.folder = Folder(target.path if isinstance(target, SavedRun) else target)
        self.about, self._trust = self.folder.record(), trust
        self.settings = (
            require_own(self.folder, self.given.plan.settings)
            if self.given
            else self.folder.settings()
        )
        require_unedited(self.folder)

        rows: list[Row] = read_log(self.folder.metrics_file)
        self.events: list[Event] = read_log(self.folder.league_file)
        self.steps: int = max((row["steps"] for row in rows), default=0)
        self.population: int = max([self.settings["population"], *(x["member"] + 1 for x in rows)])
        self.curves = self._curves(rows)
        self._diverged: dict[tuple[str, int], int] = {}
        for event in self.events:
            note_divergence(self._diverged, event)
        panels = [event for event in self.events if event["event"] == "panel"]
        self.ratings = {team: x["elo"] for team, x in self._curves(panels).items() if "elo" in x}

    @functools.cached_property
    def run(self) -> SavedRun:
        """For playing games. This does need the run's code, and may be refused."""
        return self.given or open_run(self.folder.path, self._trust)

    @property
    def has_pbt(self) -> bool:
        return bool(self.settings.get("pbt", {}).get("enabled"))

    @property
    def members_interact(self) -> bool:
        """Through PBT, a league, a bonus for diversity, or as each other's partners."""
        league, pool = self.settings["league"], self.settings.get("partners", {}).get("pool", [])
        in_league = league.get("symmetric") or any(x["event"] == "panel" for x in self.events)
        together = league.get("diversity") or any(who in OWN_POOLS for who in pool)
        return bool(self.has_pbt or in_league or together or len(self.curves) > 1)

    @property
    def was_cut_short(self) -> bool:
        """A run stops when a whole team has diverged."""
        return any(np.isfinite(self.diverged_at(team)).all() for team, _ in self._diverged)

    def diverged_at(self, team: str) -> np.ndarray:
        """The steps since which each member has been diverged, which for a sound one are ∞."""
        return np.array([self._diverged.get((team, x), np.inf) for x in range(self.population)])

    def _curves(self, rows: Sequence[Row | Event]) -> dict[str, dict[str, Curve]]:
        """By team and name."""
        steps = sorted({row["steps"] for row in rows})
        places = {at: place for place, at in enumerate(steps)}
        shape = (len(steps), max([self.population, *(row["member"] + 1 for row in rows)]))
        tables: dict[str, dict[str, np.ndarray]] = {}
        for row in rows:
            own = tables.setdefault(row["team"], {})
            for name, value in figures(row).items():
                if name not in own:
                    own[name] = np.full(shape, np.nan)
                own[name][places[row["steps"]], row["member"]] = value

        def known(values: np.ndarray) -> Curve:
            kept = np.isfinite(values).any(1)
            return Curve(np.array(steps, float)[kept], values[kept])

        return {team: {n: known(x) for n, x in own.items()} for team, own in tables.items()}


def logs_of(targets: Sequence[str | Path | SavedRun], trust: bool) -> Iterator[RunLogs]:
    """A folder of several seeds gives those that have started. No run is given twice."""
    seen = set()
    for target in targets:
        if not isinstance(target, str | Path | SavedRun):
            raise UserError(f"{target!r} is not a run. Give runs or their folders, one by one.")
        found = [logs := RunLogs(target, trust)]
        if isinstance(seeds := logs.settings.get("seed"), list):
            folders = [logs.folder.of_seed(seed) for seed in seeds]
            found = [RunLogs(folder.path, trust) for folder in folders if folder.holds_run()]
            if not found:
                raise UserError(f"No seed in {target} has started yet. Wait for one.")
        for logs in found:
            if (path := logs.folder.path.resolve()) not in seen:
                seen.add(path)
                yield logs
