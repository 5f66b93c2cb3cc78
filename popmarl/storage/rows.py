"""The lines of `metrics.jsonl` and `league.jsonl`. `docs/formats.md` describes their keys."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import Literal, NotRequired, SupportsFloat, TypedDict

import numpy as np

LABELS = ("steps", "team", "member", "seconds", "total_steps_per_second")  # the rest are figures


class Row(TypedDict):
    """One member at one log point. The game and the learner add figures of their own."""

    steps: int
    team: str
    member: int
    seconds: float
    total_steps_per_second: int
    episode_return: float | None  # None where there is no data
    episode_length: float | None
    return_against_random: NotRequired[float | None]  # from the panel, in a game of several teams
    exploitability: NotRequired[float | None]  # in a solved game, or with exploiters
    seed: NotRequired[int]  # only for a callback, with a list of seeds


class Event(TypedDict):
    """Something that happened to one member in the league."""

    event: Literal["snapshot", "panel", "copy", "reset", "diverged", "levels"]
    steps: int
    team: str
    member: int
    slot: NotRequired[int]  # of a snapshot
    score: NotRequired[float | None]  # at a panel, or before a copy
    elo: NotRequired[float | None]  # at a panel, in a competitive game
    levels: NotRequired[list[list[int]]]  # the keys of those that were replayed most
    replays: NotRequired[list[float]]  # of each of them, of late
    parent: NotRequired[int]  # this and the rest are a copy's
    parent_score: NotRequired[float | None]
    hyperparameters: NotRequired[dict[str, float | None]]
    seed: NotRequired[int]  # as in a row


def figures(row: Row | Event) -> dict[str, float]:
    """The measurements for which the line has data."""
    return {n: x for n, x in row.items() if n not in LABELS and isinstance(x, int | float)}


def log_points(rows: Iterable[Row]) -> list[list[Row]]:
    return [list(point) for _, point in itertools.groupby(rows, lambda row: row["steps"])]


def means_of(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each figure's mean over the rows that have it."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: fmean(row[name] for row in rows if name in row) for name in names}


def team_means(point: list[Row]) -> dict[str, dict[str, float]]:
    teams = dict.fromkeys(row["team"] for row in point)
    return {x: means_of([figures(row) for row in point if row["team"] == x]) for x in teams}


def measure_of(names: Collection[str]) -> str:
    """Of these columns, the one that best compares members. Returns in self-play don't."""
    return "return_against_random" if "return_against_random" in names else "episode_return"


def shortest_float(value: SupportsFloat) -> float | None:
    """The shortest decimal that tells this float32 from others, or None for no data."""
    return float(str(np.float32(float(value)))) if math.isfinite(value) else None
