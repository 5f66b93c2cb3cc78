"""Progress for a person: a bar on a terminal or in a notebook, and plain lines elsewhere."""

import datetime
import math
import time
import uuid

from rich.columns import Columns
from rich.console import Console, Group
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar as Bar
from rich.table import Table as Grid
from rich.text import Text

from popmarl.callbacks.base import Callback
from popmarl.config.plan import Plan
from popmarl.players.saved_run import SavedRun
from popmarl.runtime.screen import say
from popmarl.storage.rows import Row, team_means

_LINE_SECONDS = 10.0  # between plain lines
_BAR_WIDTH = 24


class ProgressBar(Callback):
    """One for all the seeds that train together, at first so many. It shows their means."""

    def __init__(self, console: Console, plan: Plan, seeds: int = 1) -> None:
        self._console, minor = console, plan.env.minor_statistics
        self._statistics = [name for name in plan.statistics if name not in minor]
        self._total = plan.rounds * plan.round_steps
        self._members = plan.population * len(plan.learners)
        self._ranked = plan.ranked
        self._labels = {"exploitability": "exploitability at least"} if plan.tries_responses else {}
        self._live = Live(console=console, auto_refresh=False)
        self._seeds, self._steps = seeds, 0  # how many seeds have reached those steps
        self._figures: dict[str, dict[int | None, float]] = {}  # by name and seed
        self._pace: float | None = None  # seconds per step of one member, smoothed
        self._last_line = -math.inf
        self._output: str | None = None  # the name of a notebook's output that shows it

    def on_log(self, rows: list[Row]) -> None:
        """Keep the headline figures, without exploiters: returns, and the statistics."""
        means, figures = team_means([x for x in rows if self._ranked[x["member"]]]), {}
        for team, values in means.items():
            if "episode_return" in values:
                figures[f"{team} return"] = values["episode_return"]
            if "return_against_random" in values:
                figures[f"{team} against random"] = values["return_against_random"]
        for name in ("exploitability", *self._statistics):
            if found := [values[name] for values in means.values() if name in values]:
                figures[self._labels.get(name, name)] = sum(found) / len(found)
        for name, value in figures.items():
            self._figures.setdefault(name, {})[rows[0].get("seed")] = value

    def on_progress(self, steps: int, total_steps_per_second: float) -> None:
        if steps == self._steps:
            self._seeds += 1
            return
        seeds, pace = self._seeds, self._members / total_steps_per_second  # as of the last chunk
        self._seeds, self._steps = 1, steps
        self._pace = pace if self._pace is None else (self._pace + pace) / 2
        left = datetime.timedelta(seconds=round((self._total - steps) * self._pace))
        status = (
            f"{steps / self._total:4.0%}  {steps:,} steps  "
            f"{seeds * self._members / self._pace:,.0f} steps/s  {left} left"
        )
        shown = [f"{name} {sum(x.values()) / len(x):.2f}" for name, x in self._figures.items()]
        if self._console.is_terminal or self._console.is_jupyter:
            bar = Grid.grid(padding=(0, 1))
            bar.add_row(Bar(self._total, steps, width=_BAR_WIDTH), status)
            self._draw(Group(bar, Columns(map(Text, shown), padding=(0, 2))))
        elif time.monotonic() >= self._last_line + _LINE_SECONDS or steps == self._total:
            say(self._console, "  ".join([status, *shown]))
            self._last_line = time.monotonic()
        if steps == self._total:
            self._live.stop()

    def _draw(self, bar: Group) -> None:
        if not self._console.is_jupyter:
            self._live.start()
            self._live.update(bar, refresh=True)
        elif not self._console.quiet:  # in a notebook, `Live` would need ipywidgets
            from IPython.display import display

            first, self._output = self._output is None, self._output or uuid.uuid4().hex
            display(Padding(bar, 0), display_id=self._output, update=not first)

    def on_end(self, run: SavedRun, error: BaseException | None) -> None:
        self._live.stop()
