"""Who takes part in `popmarl league`: the members, snapshots and fixed opponents of some runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from popmarl.errors import UserError
from popmarl.runs.config import learners, to_table
from popmarl.runs.folder import Folder
from popmarl.runs.players import Policy, weightless_lineup
from popmarl.runs.stored import open_config
from popmarl.runs.trained import Trained, lineup_of, snapshots_of
from popmarl.runs.who import open_run

MAX_PLAYERS = 256  # in a team; α-rank takes memory by their cube


class Entrant(NamedTuple):
    name: str
    policy: Policy
    member_of: int | None = None  # the run's place, if it is a live member


def open_runs(targets: Sequence[str | Path | Trained], trust: bool) -> list[Trained]:
    """The runs of one game of two teams. A folder of several seeds gives them all."""
    runs: list[Trained] = []
    for target in targets:
        if isinstance(target, Trained):
            runs.append(target)
        elif not isinstance(target, str | Path):
            raise UserError(f"{target!r} is not a run. Give runs or their folders, one by one.")
        elif isinstance(seeds := open_config(Folder(target), trust, {}).seed, int):
            runs.append(open_run(target, trust))
        else:
            runs += [open_run(Folder(target).of_seed(seed).path, trust) for seed in seeds]

    for place, run in enumerate(runs):
        if len(run.config.env.built.teams) == 1:
            raise UserError(f"{run.path} has one team, and so no league. Use `popmarl eval`.")
        if to_table(run.config.env) != to_table(runs[0].config.env):
            raise UserError(
                f"{runs[0].path} and {run.path} differ in their [env] settings, so they can't "
                "meet. Name runs of one game."
            )
        if any(run.path.samefile(earlier.path) for earlier in runs[:place]):
            raise UserError(f"{run.path} is named twice. Name it once.")
    return runs


def entrants(runs: Sequence[Trained], team: str, snapshots: int | None) -> list[Entrant]:
    """Each run's members and then at most that many snapshots, spread from oldest to newest."""
    found: list[Entrant] = []
    for place, run in enumerate(runs):
        prefix = f"{run.path}:{team}" if len(runs) > 1 else team
        for number, policy in enumerate(lineup_of(run)[team]):
            found.append(Entrant(f"{prefix}/{number}", policy, place))
        learns = run.config.league.symmetric or team in learners(run.config)
        past = list(snapshots_of(run, team).items()) if learns else []
        count = len(past) if snapshots is None else min(snapshots, len(past))
        for index in sorted(np.linspace(len(past) - 1, 0, count).round().astype(int)):
            found.append(Entrant(f"{prefix}/{past[index][0]}", past[index][1]))
    for name in sorted({name for run in runs for name in run.config.league.fixed}):
        found.append(Entrant(name, weightless_lineup(name, runs[0].config.env.built)[team][0]))
    if len(found) > MAX_PLAYERS:
        raise UserError(
            f"The {team} have {len(found)} players, and the limit is {MAX_PLAYERS}. "
            "Lower --snapshots, or name fewer runs."
        )
    return found
