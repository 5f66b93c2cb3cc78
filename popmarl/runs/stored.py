"""The settings of a stored run: opening them safely, and what may change."""

import fnmatch
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from popmarl.errors import UserError, option
from popmarl.runs.components import is_users_code, label
from popmarl.runs.config import Config, to_table
from popmarl.runs.folder import Folder
from popmarl.runs.layering import flatten, overlay, selector_at
from popmarl.runs.resolve import resolve
from popmarl.runs.sources import Table

_RESUMABLE = ("steps", "devices", "log.*", "checkpoint.*")


def open_config(
    folder: Folder,
    trust: bool,
    given: Mapping[str, Any],
    code: Mapping[str, Any] | None = None,
    join: bool = False,
) -> Config:
    """A run's settings. `given` passes the user's code again, and changes what `resume` may."""
    stored = folder.settings()
    passed = code_to_use(folder.path, stored, trust, given, code)
    config = _require_resumable(stored, resolve(stored, passed, given, join=join))
    warn_of_other_rules(folder.path, folder.record().get("env_version"), config.env.built)
    return config


def runs_in(
    folder: Folder, config: Config, trust: bool, given: Mapping[str, Any]
) -> list[tuple[Folder, Config]]:
    """The run that `open_config` has opened, or for a list of seeds each seed's."""
    if isinstance(config.seed, int):
        return [(folder, config)]
    for seed in config.seed:
        if not folder.of_seed(seed).holds_run():
            raise UserError(
                f"Seed {seed} of {folder.path} has not started. Wait for it, resume the run, or "
                "name the subfolder of a seed that has."
            )
    return [(own, open_config(own, trust, given)) for own in map(folder.of_seed, config.seed)]


def code_to_use(
    source: Path,
    stored: Table,
    trust: bool,
    given: Mapping[str, Any],
    code: Mapping[str, Any] | None = None,
    advice: str = "Pass it again, to popmarl.load, and use the run that this gives",
) -> Table:
    """What stands in for the code that stored settings name. Without `trust`, all of it must.

    Code that is `given` for one key serves every key that names it, as does `code`, by label.
    """
    passed = _users_code(given)
    known = {label(named): named for named in passed.values()} | dict(code or {})
    for key, name in _users_code(stored).items():
        if isinstance(name, str) and name in known:
            passed.setdefault(key, known[name])
        elif not trust and key not in dict(flatten(overlay({}, given))):
            raise UserError(
                f"{source} needs the code {name!r} for {key}. {advice}. Or, if you trust its "
                "author, let it import that with --trust (trust=True)."
            )
    return passed


def warn_of_other_rules(source: Path, version: object, env: object) -> None:
    if version != (now := getattr(env, "version", None)):
        warnings.warn(
            f"{source} was trained under version {version} of the game's rules, and will now "
            f"play under version {now}.",
            stacklevel=4,
        )


def code_in(config: Config) -> dict[str, Any]:
    """The user's code that these settings hold, by its label."""
    return {label(x): x for x in _users_code(to_table(config, with_code=True)).values()}


def _users_code(settings: Mapping[str, Any]) -> Table:
    """The settings that name a user's code, by dotted key."""
    return {
        key: value
        for key, value in flatten(overlay({}, settings))
        if selector_at(key.rpartition(".")[0]) == key.rpartition(".")[2]
        and is_users_code(label(value))
    }


def changed(config: Config, overrides: Mapping[str, Any]) -> Config:
    """The settings of a run that has started, with the changes that `resume` allows."""
    return _require_resumable(
        to_table(config), resolve(to_table(config, with_code=True), overrides, join=True)
    )


def _require_resumable(stored: Table, config: Config) -> Config:
    for key, was, now in _differences(stored, config):
        if not any(fnmatch.fnmatchcase(key, pattern) for pattern in _RESUMABLE):
            raise UserError(
                f"{key} can't change from {was!r} to {now!r} in a run that has started. Only "
                "steps, devices, distributed, log and checkpoint can. Train a new run instead."
            )
    return config


def require_same(folder: Folder, config: Config) -> None:
    """Refuse to continue a run under settings other than its own."""
    for key, was, now in _differences(folder.settings(), config):
        raise UserError(
            f"{folder.path} was trained with {key} = {was!r}, not {now!r}. Repeat its settings, "
            f"use `popmarl resume`, or choose another {option('out')}."
        )


def _differences(stored: Table, config: Config) -> list[tuple[str, Any, Any]]:
    old, new = dict(flatten(stored)), dict(flatten(to_table(config)))
    return [(key, old.get(key), new.get(key)) for key in new | old if old.get(key) != new.get(key)]
