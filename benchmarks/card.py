"""Training speed on the GPU that is there, beside rejax, for the workloads of `docs/gpu.md`.

    python benchmarks/card.py [WORKLOAD ...]

A few rows at a time compile side by side, each in a process of its own. Then they are timed one by
one, and printed at once. The panel is off, as a turn might miss it. Figures are medians of turns.
"""

import importlib.metadata
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from training import Contender, rejax_python, share_the_machine
from workers import first_device
from works import WORKS, popmarl_settings

TURNS = 3
ROWS_AT_ONCE = 4  # all of them hold the card's memory until they have been timed


class Row(NamedTuple):
    name: str  # of a preset or a work
    members: int  # of each team
    changes: dict[str, Any] | None = None


ROWS = [
    Row("hide-and-seek", 2),
    Row("hide-and-seek", 2, {"tuning": "cpu"}),
    Row("hide-and-seek", 2, {"seed": "1..32"}),
    Row("hide-and-seek", 16),
    Row("hide-and-seek", 128),
    Row("six-phases", 1),
    Row("physics", 1),
    Row("rooms", 2),
    Row("rooms-phases", 1),
    Row("rooms-phases", 1, {"curriculum": "plr"}),
    Row("leduc-poker", 1),
    Row("connect-four", 1),
    Row("connect-four-search", 1),
    Row("ppo", 1),
    Row("ppo", 256),
    Row("ppo-conv", 64),
    Row("pqn-conv", 1),
    Row("pqn-conv", 64),
    Row("dqn-conv", 1),
    Row("dqn-conv", 64),
    Row("sac", 64),
    Row("rooms-large", 8),  # last, since it compiles for minutes
]


def entries(row: Row) -> list[tuple[Row, str]]:
    return [(row, "popmarl"), (row, "rejax")] if row.name in WORKS else [(row, "popmarl")]


def start(row: Row, library: str) -> Contender | None:
    """None if the worker stops, as it does on a card with too little memory."""
    work = WORKS.get(row.name)
    settings = popmarl_settings(work, row.members) if work else {"population": row.members}
    settings |= {"devices": 1, "league": {"panel_every": 0}, **(row.changes or {})}
    ours = {"preset": None if work else row.name, "settings": settings}
    request = ours if library == "popmarl" else {"name": row.name, "members": row.members}
    try:
        return Contender(f"{row.name} in {library}", library, **request)
    except SystemExit as stopped:
        print(stopped, file=sys.stderr)
        return None


def report(row: Row, library: str, contender: Contender | None) -> None:
    changes = "".join(f" {key}={value}" for key, value in (row.changes or {}).items())
    figures = f"{'failed':>14}"
    if contender:
        for turn in range(TURNS):
            contender.take_turn(turn, None)
        speeds, memory = contender.speeds.values(), contender.worker.ask("memory")
        speed, reach = statistics.median(speeds), max(speeds) - min(speeds)
        figures = f"{speed / 1e6:14.3f}{reach / speed:8.0%}{memory / 1e9:10.2f}"
        contender.worker.close()
    print(f"{row.name + changes:32}{row.members:8}  {library:8}{figures}", flush=True)


def time_rows(rows: list[Row]) -> None:
    if any(row.name in WORKS for row in rows):
        rejax_python()  # installed once, before the threads ask for it
    for first in range(0, len(rows), ROWS_AT_ONCE):
        group = [entry for row in rows[first : first + ROWS_AT_ONCE] for entry in entries(row)]
        with ThreadPoolExecutor(len(group)) as pool:
            contenders = list(pool.map(lambda entry: start(*entry), group))
        for entry, contender in zip(group, contenders, strict=True):
            report(*entry, contender)


def main() -> None:
    share_the_machine()
    names = dict.fromkeys(row.name for row in ROWS)
    if strangers := set(sys.argv[1:]) - names.keys():
        sys.exit(f"There is no workload {min(strangers)}. Choose from: {', '.join(names)}.")
    if (device := first_device()) == "cpu":
        sys.exit("JAX finds no GPU. To count a round's cost without one, run benchmarks/gpu.py.")
    print(f"{device}, JAX {importlib.metadata.version('jax')}")
    print(f"{'':32}{'members':>8}{'':10}{'M steps/s':>14}{'range':>8}{'peak GB':>10}", flush=True)
    time_rows([row for row in ROWS if row.name in (sys.argv[1:] or names)])


if __name__ == "__main__":
    main()
