"""Weights & Biases: one W&B run per run, with a series for every member."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import ValidationError

from popmarl.errors import UserError
from popmarl.runs.config import Config, to_table
from popmarl.runs.folder import Folder
from popmarl.runs.journal import LABELS, team_means
from popmarl.runs.sources import Table

_WANDB_NAMES = {"project": "project", "group": "run_group", "name": "run_name", "tags": "run_tags"}


def check(config: Config) -> None:
    """Refuse names that W&B won't take, and a missing login."""
    log = config.log
    if log.wandb == "off":
        return
    import wandb  # slow to import, and most runs don't need it

    for key, setting in _WANDB_NAMES.items():
        try:
            wandb.Settings(**{setting: getattr(log, key)})
        except (wandb.Error, ValidationError) as error:
            why = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
            raise UserError(f"Weights & Biases refuses log.{key}: {why}. Change it.") from None
    try:
        if log.wandb == "online":
            wandb.login()
    except wandb.Error as error:
        raise UserError(
            f"Can't log in to Weights & Biases ({error}) Run `wandb login`, set WANDB_API_KEY, "
            "or use log.wandb=offline."
        ) from None


@contextlib.contextmanager
def tracker(config: Config, folder: Folder) -> Iterator[Callable[[list[Table]], None]]:
    """Gives a function that sends one log point."""
    log = config.log
    if log.wandb == "off":
        yield lambda point: None
        return
    import wandb

    with wandb.init(
        mode=log.wandb,
        dir=folder.path,
        id=folder.record()["wandb_id"],
        resume="allow" if log.wandb == "online" else None,  # an offline run can't be reopened
        reinit="create_new",
        project=log.project,
        entity=log.entity,
        group=log.group,
        name=log.name or folder.path.resolve().name,
        tags=log.tags,
        config=to_table(config),
        settings=wandb.Settings(console="off"),  # capturing would garble the progress bar
    ) as run:
        # W&B's own step may never go back, but a resumed run repeats the steps after its save.
        run.define_metric("*", step_metric="steps")
        yield lambda point: run.log(_series(point))


def _series(point: list[Table]) -> dict[str, Any]:
    series = {name: point[0][name] for name in ("steps", "seconds", "total_steps_per_second")}
    for team, means in team_means(point).items():
        series |= {f"{team}/{name}": mean for name, mean in means.items()}
    for row in point:
        series |= {
            f"{row['team']}/{row['member']}/{name}": value
            for name, value in row.items()
            if name not in LABELS and value is not None
        }
    return series
