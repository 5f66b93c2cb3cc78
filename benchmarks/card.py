"""Training speed on the GPU that is there, beside rejax, for the workloads of `docs/gpu.md`.

    python benchmarks/card.py [WORKLOAD ...]

Each row has a process of its own. They compile side by side, and then take turns on the card.
The panel is off, as a turn might miss it. Figures are medians over the turns.
"""

import importlib.metadata
import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from training import Contender, rejax_python, share_the_machine, take_turns
from workers import first_device
from works import WORKS, popmarl_settings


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
    Row("rooms", 2),
    Row("rooms-phases", 1),
    Row("rooms-phases", 1, {"curriculum": "plr"}),
    Row("rooms-large", 8),
    Row("leduc-poker", 1),
    Row("connect-four", 1),
    Row("ppo", 1),
    Row("ppo", 256),
    Row("ppo-conv", 64),
    Row("pqn-conv", 1),
    Row("pqn-conv", 64),
    Row("dqn-conv", 1),
    Row("dqn-conv", 64),
    Row("sac", 64),
]


def start(row: Row, library: str) -> Contender:
    if library == "rejax":
        return Contender(f"rejax's {row.name}", library, name=row.name, members=row.members)
    work = WORKS.get(row.name)
    settings = popmarl_settings(work, row.members) if work else {"population": row.members}
    settings |= {"devices": 1, "league": {"panel_every": 0}, **(row.changes or {})}
    return Contender(row.name, library, preset=None if work else row.name, settings=settings)


def time_rows(rows: list[Row]) -> None:
    entries = [
        (row, library)
        for row in rows
        for library in ("popmarl", "rejax")
        if library == "popmarl" or row.name in WORKS
    ]
    if len(entries) > len(rows):
        rejax_python()  # installed once, before the threads ask for it
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        contenders = list(pool.map(start, *zip(*entries, strict=True)))
    take_turns(contenders)

    for (row, library), contender in zip(entries, contenders, strict=True):
        speeds = list(contender.speeds.values())
        speed, reach = statistics.median(speeds), max(speeds) - min(speeds)
        changes = "".join(f" {key}={value}" for key, value in (row.changes or {}).items())
        print(
            f"{row.name + changes:32}{row.members:8}  {library:8}{speed / 1e6:14.3f}"
            f"{reach / speed:8.0%}{contender.worker.ask('memory') / 1e9:10.2f}"
        )
        contender.worker.close()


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
