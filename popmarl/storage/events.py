"""What a round adds to `league.jsonl`."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from popmarl.arrays.trees import take
from popmarl.storage.rows import Event, shortest_float
from popmarl.training.pbt_step import NOBODY
from popmarl.training.round import RoundMetrics


def has_events(stacked: RoundMetrics) -> np.ndarray:
    """For each of the stacked rounds, whether `league_events` may find any."""
    flags: list[Any] = [*stacked.diverged.values()]
    flags += [copies.parent != NOBODY for copies in stacked.copies.values()]
    flags += [stacked.snapshots.taken, stacked.snapshots.reset]
    flags += [stacked.standings.met] if stacked.standings else []
    return np.asarray(np.column_stack(flags).any(1))


def league_events(round_: RoundMetrics, sides: Mapping[str, int], steps: int) -> list[Event]:
    """The events of the teams that learn, which are on these `sides`."""
    return [
        cast(Event, {"event": event, "steps": steps, "team": team, "member": member, **details})
        for team, side in sides.items()
        for event, member, details in _of_team(round_, team, side)
    ]


def level_events(round_: RoundMetrics, steps: int) -> list[Event]:
    """Under a curriculum, the levels that each member has replayed most of late."""
    return [
        {
            "event": "levels",
            "steps": steps,
            "team": team,
            "member": member,
            "levels": keys[member][counts > 0].tolist(),
            "replays": [round(float(x), 1) for x in counts[counts > 0]],
        }
        for team, (keys, replays) in round_.replayed.items()
        for member, counts in enumerate(replays)
    ]


def _of_team(
    round_: RoundMetrics, team: str, side: int
) -> Iterator[tuple[str, int, Mapping[str, object]]]:
    """In the order in which they happened."""
    for member in map(int, np.flatnonzero(round_.diverged[team])):
        yield "diverged", member, {}
    snapshot = take(round_.snapshots, side)
    if snapshot.taken:
        yield "snapshot", int(snapshot.member), {"slot": int(snapshot.slot)}
    if round_.standings and round_.standings.met:
        scores, ratings = round_.standings.score, round_.standings.elo
        for member, score in enumerate(scores[side]):
            elo = {} if ratings is None else {"elo": shortest_float(ratings[side][member])}
            yield "panel", member, {"score": shortest_float(score), **elo}
    if team in round_.copies:
        parents, scores, values = round_.copies[team]
        for member in map(int, np.flatnonzero(parents != NOBODY)):
            details = {
                "parent": int(parents[member]),
                "score": shortest_float(scores[member]),
                "parent_score": shortest_float(scores[parents[member]]),
                "hyperparameters": {name: shortest_float(x[member]) for name, x in values.items()},
            }
            yield "copy", member, details
    if snapshot.reset:
        yield "reset", int(snapshot.member), {}
