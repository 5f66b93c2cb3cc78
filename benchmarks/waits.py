"""What a user waits for, from a command to its result, beside an earlier commit.

    python benchmarks/waits.py [COMMIT] [--turns N]

Both versions run with this environment's libraries, and take turns. *Cold* is with an empty
compilation cache, and *warm* with the one that the same command left. Figures are medians.
The H100's row is `gpu.py`, which needs no card, and so leaves out the timing of kernels.
The runs for `report` are trained once, into `runs/waits`.
"""

import argparse
import compileall
import io
import itertools
import os
import resource
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import h100
from workers import processor

ROOT = Path(__file__).parents[1]
SMAX = ("env.name=jaxmarl/HeuristicEnemySMAX", "env.scenario=2s3z")
EDITS = ("learner.learning_rate=2e-3", "learner.entropy_weight=0.02", "steps=3e6")
METHODS = ("ppo", "mappo", "vdn")

Figures = Iterator[tuple[str, float]]


def timed(source: Path, cache: Path, *words: object, whole: bool = True) -> tuple[float, float]:
    """The seconds until a first round has been reported, and until the end if it runs `whole`."""
    command = [sys.executable, "-P", "-m", "popmarl", *map(str, words)]  # not from this folder
    variables = {"PYTHONPATH": str(source), "XDG_CACHE_HOME": str(cache)}
    variables["JAX_ENABLE_COMPILATION_CACHE"] = "true"
    began, first = time.perf_counter(), float("nan")
    with subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE) as process:
        if any(b"steps/s" in line for line in process.stdout or ()):
            first = time.perf_counter() - began
            if not whole:
                process.kill()
                return first, first
        process.communicate()
    if process.returncode:
        sys.exit(f"popmarl {words[0]} has failed in {source}. Its error is above.")
    return first, time.perf_counter() - began


def processor_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def one_turn(source: Path, folder: Path, seed: int) -> Figures:
    job, run = ("train", "hide-and-seek", f"seed={seed}", "--out"), folder / "run"
    first, whole = timed(source, cache := folder / "cache", *job, run)
    yield "`train hide-and-seek`, whole, cold", whole
    yield "its first round, cold", first
    yield "its first round, warm", timed(source, cache, *job, folder / "warm", whole=False)[0]
    edited = timed(source, cache, *job, folder / "edited", *EDITS, whole=False)[0]
    yield "the same with another learning rate, entropy weight and `steps`", edited

    before = processor_seconds()
    timed(source, folder / "smax", "train", *SMAX, "--out", folder / "2s3z", whole=False)
    yield "the first round of SMAX's `2s3z`, cold, in CPU seconds", processor_seconds() - before

    before = processor_seconds()
    counting = [sys.executable, source / "benchmarks/gpu.py", "hide-and-seek"]
    variables = os.environ | {"PYTHONPATH": str(source)}
    subprocess.run(counting, env=variables, stdout=subprocess.DEVNULL, check=True)
    yield "compiling `hide-and-seek` for an H100, in CPU seconds", processor_seconds() - before

    for state in ("cold", "warm"):
        commands = {
            "eval": ("eval", run),
            "watch": ("watch", run, "--out", folder / f"{state}.gif"),
            "league": ("league", run),
            "export": ("export", f"{run}:hiders", "--out", folder / f"{state}.safetensors"),
            "train --dry-run": ("train", "hide-and-seek", "--dry-run"),
        }
        for name, words in commands.items():
            yield f"`{name}`, {state}", timed(source, folder / name, *words)[1]
    yield "`--help`", timed(source, cache, "--help")[1]


def report(folder: Path) -> Figures:
    runs = [Path("runs/waits", name) for name in METHODS]
    for run in (x for x in runs if not x.exists()):
        settings = f"learner.name={run.name}", "seed=1..3", "steps=200000"
        timed(ROOT, folder / "training", "train", "mpe-spread", *settings, "--out", run)
    for state in ("cold", "warm"):
        seconds = timed(ROOT, folder / "report", "report", *runs, "--out", folder / "a.html")[1]
        yield f"`report` on three methods with three seeds each, {state}", seconds


def checked_out(commit: str, folder: Path) -> Path:
    packed = subprocess.check_output(["git", "archive", commit, "popmarl", "benchmarks"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter="data")
    (folder / "benchmarks/.cuda").symlink_to(ROOT / "benchmarks/.cuda")
    return folder


def main(commit: str = "53a83f9", turns: int = 3) -> None:
    figures: dict[str, dict[Path, list[float]]] = {}
    h100.install()
    with tempfile.TemporaryDirectory() as scratch:
        sources = (checked_out(commit, Path(scratch, "earlier")), ROOT)
        for source in sources:
            compileall.compile_dir(source / "popmarl", quiet=1)  # as pip does
        for turn in range(1, turns + 1):
            for number, source in enumerate(sources):
                (folder := Path(scratch, f"{turn}-{number}")).mkdir()
                reports = report(folder) if source == ROOT else ()
                for name, seconds in itertools.chain(one_turn(source, folder, turn), reports):
                    print(f"Turn {turn}, {source.name}: {name}: {seconds:.1f} s", file=sys.stderr)
                    figures.setdefault(name, {}).setdefault(source, []).append(seconds)
    print(f"| seconds on {processor()} | {commit} | now | ratio |\n|---|---|---|---|")
    for name, own in figures.items():
        then, now = (own.get(source, []) for source in sources)
        cells = [f"{statistics.median(x):.1f}" if x else "" for x in (then, now)]
        ratios = [y / x for x, y in zip(then, now, strict=False)]
        spread = (x(ratios or [0]) for x in (statistics.median, min, max))
        ratio = "{:.2f} ({:.2f} to {:.2f})".format(*spread) if ratios else ""
        print(f"| {name} | {' | '.join(cells)} | {ratio} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("commit", nargs="?", default=argparse.SUPPRESS, help="by default 0.2.0's")
    parser.add_argument("--turns", type=int, default=argparse.SUPPRESS, metavar="N")
    main(**vars(parser.parse_args()))
