"""A report's figures as files: CSV behind links in the page, and CSV, SVG or PNG in folders.

A file's name has the names of its team and its metric, in any script. An SVG keeps its text as
text. A PNG takes each character from an installed font that has it, and shows a code point such as
`<U+8D64>` if none does. Colour emoji fonts can't be used, but Noto Emoji and Symbola can.

The CSV files are UTF-8, with these columns:

- `line`: the team, the group or the swept value. In a chart of final scores, each dot is a row
  whose `line` is `member`.
- `steps`, or `x`: the place on the horizontal axis. A bin also has `x_from` and `x_to`.
- `value`: the line's height.
- `low`, `high`, `band`: the ends of the band or bar, and in words what it is. They are empty where
  none is drawn.
- `seeds`, `members`, `diverged`: how many seeds and members the value rests on, and how many
  members have diverged.
- `member 0`, `seed 1` and so on: the faint lines, which are drawn for up to 16 members or seeds.

A comparison's final scores are in `final-scores-TEAM.csv`, with a row for each group. With several
games, the game's name comes first. Groups with another measure get a second file, whose name ends
in `-2`. It has these columns:

- `group`, `team`, `measure`: whose score it is, and whether `return` or `return against random`.
  Where one population plays every seat, the latter is `return against random over all seats`.
- `steps`, `most_steps`: the fewest and the most steps that the group's seeds have taken.
- `value`: the IQM over seeds. `low`, `high`, `band`, `seeds`, `members` and `diverged` are as
  above.
- `mean`, `std`: the mean and the sample standard deviation over seeds, which divides by n − 1.
- `seed 1` and so on: each seed's score, which is the mean over its members, or its mixture's.

`final-statistics-TEAM.csv` has the game's statistics in the same episodes, with a row for each
`statistic` and `group`. Its other columns are `team`, `mean`, `std`, `seeds`, `seed 1` and so on.

A single run's final scores are in `members-TEAM.csv`, with a row for each `member`, in a column
that has the name of the measure.

A cell is empty where nothing was measured. A curve has at most 400 points, and `metrics.jsonl` has
them all. Text that a spreadsheet would take for a formula, such as a name that starts with `=`,
gets a leading `'`.
"""

import base64
import tempfile
import unicodedata
from pathlib import Path
from typing import NamedTuple

from popmarl.core.errors import UserError, option
from popmarl.reports.charts import Chart
from popmarl.reports.sheets import Sheet, as_csv
from popmarl.storage import files

_EXAMPLES = {"csv": "numbers", "svg": "figures", "png": "figures"}


class Link(NamedTuple):
    name: str
    target: str


class Downloads:
    """Gathers the figures that a page links to, so that a folder gets the very same."""

    def __init__(self) -> None:
        self._sheets: dict[str, bytes] = {}
        self._charts: dict[str, Chart] = {}
        self._taken: set[str] = set()

    def link(self, title: str, sheet: Sheet, chart: Chart | None = None) -> Link:
        name = stem = files.name_for(title)
        number = 1
        while _as_compared(name) in self._taken:
            name = f"{stem}-{(number := number + 1)}"
        self._taken.add(_as_compared(name))
        data = self._sheets[name] = as_csv(sheet).encode(errors="replace")
        if chart:
            self._charts[name] = chart
        return Link(f"{name}.csv", f"data:text/csv;base64,{base64.b64encode(data).decode()}")

    def save(self, kind: str, folder: Path) -> None:
        """Every figure as a file of that kind: "csv", "svg" or "png"."""
        with files.needing_room(folder):
            for name in self._sheets if kind == "csv" else self._charts:
                data = self._sheets[name] if kind == "csv" else self._charts[name].alone(kind)
                try:
                    with (folder / f"{name}.{kind}").open("xb") as file:  # which follows no link
                        file.write(data)
                except FileExistsError:
                    raise _taken(kind, folder) from None


def _as_compared(name: str) -> str:
    """Some file systems tell neither cases apart, nor the ways to write an accent."""
    return unicodedata.normalize("NFD", name).casefold()


def empty_folder(kind: str, given: str | Path) -> Path:
    """Where the files of that kind will go. It fails now, not after the work."""
    if not isinstance(given, str | Path) or not given:
        raise UserError(f"{given!r} is not a folder's name. Give {option(kind, _EXAMPLES[kind])}.")
    folder = Path(given).expanduser()
    try:
        files.refuse_link_in_run(folder)
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise _taken(kind, folder)
        files.make_folder(folder)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Can't write {folder}: {error.strerror}. Choose another place.") from None
    return folder


def _taken(kind: str, folder: Path) -> UserError:
    return UserError(f"{folder} exists and is not an empty folder. Choose another {option(kind)}.")
