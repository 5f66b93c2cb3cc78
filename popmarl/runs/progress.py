"""Progress for a person to read: a bar on a terminal, and plain lines elsewhere."""

import contextlib
import datetime
import math
from collections.abc import Iterator, Sequence

from rich.columns import Columns
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table as Grid
from rich.text import Text

from popmarl.runs.journal import team_means
from popmarl.runs.sources import Table

_LINE_SECONDS = 10.0  # between plain lines
_BAR_WIDTH = 24


def say(console: Console, message: str) -> None:
    console.print(Text(message), soft_wrap=True)


class Progress:
    def __init__(self, console: Console, total: int, statistics: Sequence[str]) -> None:
        self._console, self._total, self._statistics = console, total, statistics
        self._live = Live(console=console, auto_refresh=False)
        self._figures: dict[str, float] = {}
        self._pace: float | None = None  # seconds per step of one member, smoothed
        self._since_line = math.inf

    @contextlib.contextmanager
    def shown(self) -> Iterator["Progress"]:
        with self._live if self._console.is_terminal else contextlib.nullcontext():
            yield self

    def note(self, point: list[Table]) -> None:
        """Keep a log point's headline figures: returns, and the statistics over all teams."""
        means = team_means(point)
        for team, values in means.items():
            if "episode_return" in values:
                self._figures[f"{team} return"] = values["episode_return"]
            if "return_against_random" in values:
                self._figures[f"{team} against random"] = values["return_against_random"]
        for name in self._statistics:
            if found := [values[name] for values in means.values() if name in values]:
                self._figures[name] = sum(found) / len(found)

    def advance(self, done: int, steps: int, seconds: float, members: int) -> None:
        """Each of `members` has taken `steps` more in `seconds`, and `done` in all."""
        pace = seconds / steps
        self._pace = pace if self._pace is None else (self._pace + pace) / 2
        left = datetime.timedelta(seconds=round((self._total - done) * self._pace))
        status = (
            f"{done / self._total:4.0%}  {done:,} steps  "
            f"{members / self._pace:,.0f} steps/s  {left} left"
        )
        figures = [f"{name} {value:.2f}" for name, value in self._figures.items()]
        self._since_line += seconds
        if self._console.is_terminal:
            bar = Grid.grid(padding=(0, 1))
            bar.add_row(ProgressBar(self._total, done, width=_BAR_WIDTH), status)
            self._live.update(Group(bar, Columns(map(Text, figures), padding=(0, 2))), refresh=True)
        elif self._since_line >= _LINE_SECONDS or done == self._total:
            say(self._console, "  ".join([status, *figures]))
            self._since_line = 0.0
