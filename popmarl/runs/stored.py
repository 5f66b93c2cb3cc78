"""The settings of a stored run: opening them safely, and what may change."""

import fnmatch
import warnings
from collections.abc import Mapping
from typing import Any

from popmarl.errors import UserError
from popmarl.runs.components import is_users_code
from popmarl.runs.config import Config, to_table
from popmarl.runs.folder import Folder
from popmarl.runs.layering import flatten, overlay, selector_at
from popmarl.runs.resolve import resolve
from popmarl.runs.sources import Table

_RESUMABLE = ("steps", "devices", "log.*", "checkpoint.*")


def open_config(folder: Folder, trust: bool, given: Mapping[str, Any]) -> Config:
    """A run's settings. `given` passes the user's code again, and changes what `resume` may."""
    stored = folder.settings()
    passed = dict(flatten(overlay({}, given)))
    for key, value in flatten(overlay({}, stored)):
        path, _, last = key.rpartition(".")
        names_code = selector_at(path) == last and is_users_code(str(value))
        if names_code and not trust and key not in passed:
            raise UserError(
                f"{folder.path} needs the code {value!r} for {key}. Pass it again, or, if you "
                "trust the run, let it import that with --trust (trust=True)."
            )
    config = _require_resumable(stored, resolve(stored, given))
    was, now = folder.record().get("env_version"), getattr(config.env.built, "version", None)
    if was != now:
        warnings.warn(
            f"{folder.path} was trained under version {was} of the game's rules, and will now "
            f"play under version {now}.",
            stacklevel=3,
        )
    return config


def changed(config: Config, overrides: Mapping[str, Any]) -> Config:
    """The settings of a run that has started, with the changes that `resume` allows."""
    return _require_resumable(
        to_table(config), resolve(to_table(config, with_code=True), overrides)
    )


def _require_resumable(stored: Table, config: Config) -> Config:
    for key, was, now in _differences(stored, config):
        if not any(fnmatch.fnmatchcase(key, pattern) for pattern in _RESUMABLE):
            raise UserError(
                f"{key} can't change from {was!r} to {now!r} in a run that has started. Only "
                "steps, devices, log and checkpoint can. Train a new run instead."
            )
    return config


def require_same(folder: Folder, config: Config) -> None:
    """Refuse to continue a run under settings other than its own."""
    for key, was, now in _differences(folder.settings(), config):
        raise UserError(
            f"{folder.path} was trained with {key} = {was!r}, not {now!r}. Repeat its settings, "
            "use `popmarl resume`, or choose another --out."
        )


def _differences(stored: Table, config: Config) -> list[tuple[str, Any, Any]]:
    old, new = dict(flatten(stored)), dict(flatten(to_table(config)))
    return [(key, old.get(key), new.get(key)) for key in new | old if old.get(key) != new.get(key)]
