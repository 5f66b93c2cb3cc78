"""`report`: the page itself. It loads nothing from elsewhere, and runs no script."""

import functools
import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import popmarl
from popmarl.config.validation import validated
from popmarl.evaluation.api import Options
from popmarl.matches.scores import EPISODES
from popmarl.players.saved_run import SavedRun
from popmarl.ratings.comparison import CONFIDENCE
from popmarl.runtime import waiting
from popmarl.storage import files, seeds

if TYPE_CHECKING:
    from popmarl.reports.charts import Chart
    from popmarl.reports.run_logs import RunLogs


def report(
    run: str | Path | SavedRun,
    /,
    *others: str | Path | SavedRun,
    out: str | Path | None = None,
    trust: bool = False,
    csv: str | Path | None = None,
    svg: str | Path | None = None,
    png: str | Path | None = None,
    episodes: int = EPISODES,
) -> Path:
    """Write one HTML file on a run, or on several, and give its path. They may still be going.

    `csv` names a new or empty folder, which gets a file of each figure's numbers. `svg` and `png`
    do the same for the figures themselves. Each member plays `episodes` for its final score.
    """
    import jinja2

    from popmarl.reports import downloads, groups, run_logs, sheets

    episodes, left_out = validated(Options, {"episodes": episodes}, "").episodes, list[str]()
    found = run_logs.logs_of([run, *others], trust, episodes, left_out.extend)
    wanted, linked = {"csv": csv, "svg": svg, "png": png}, downloads.Downloads()
    path, grouped = files.destination(out, "report.html"), groups.grouped(found)
    folders = {kind: downloads.empty_folder(kind, x) for kind, x in wanted.items() if x is not None}
    with waiting.task("scoring runs") as task:
        unplayed = [logs.fault for logs in task.count(found) if logs.fault]
    seeds.warn_of_left_out(left_out)
    for fault in unplayed:
        warnings.warn(f"A run has no final scores. {fault}", stacklevel=2)
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"figure": _figure, "commas": "{:,}".format, "percent": "{:.0%}".format}
    pages.filters |= {"column": sheets.column_for, "spread": lambda x: _figure(float(f"{x:.2g}"))}
    content = _content(grouped)
    with waiting.task("drawing figures") as task:
        text = pages.get_template("page.html").render(
            **content,
            left_out=left_out,
            unplayed=unplayed,
            link=linked.link,
            drawn=functools.partial(_drawn, task),
            confidence=CONFIDENCE,
            version=popmarl.__version__,
        )
    with files.replacing_own(path) as draft:
        draft.write_text(text, "utf-8", errors="replace")
    with waiting.task("saving folders of figures") as task:
        for kind, folder in task.count(folders.items()):
            linked.save(kind, folder)
    return path


def _content(grouped: "list[list[RunLogs]]") -> dict[str, Any]:
    """Of several games, of several runs in one game, or of a single run."""
    from popmarl.reports import games, groups, one_run, sweeps

    if len(by_game := games.by_game(grouped)) > 1:
        return {"over_games": games.describe(by_game)}
    with waiting.task("studying runs") as task:
        shown = (next((x for x in own if not x.fault), own[0]) for own in task.count(grouped))
        runs = list(map(one_run.describe, shown))
    if sum(map(len, grouped)) > 1:
        return {"compared": groups.describe(grouped), "runs": runs}
    return {"runs": runs, "sweeps": sweeps.sweeps(grouped[0])}


def _drawn(task: waiting.Task, chart: "Chart") -> str:
    task.done += 1
    return chart.source


def _figure(value: Any) -> str:
    if not math.isfinite(value):
        return "none"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
