"""The settings of a stored run: opening them safely, and what may change."""

import fnmatch
import tomllib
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


def require_only_code(source: Path, stored: Table, given: Mapping[str, Any]) -> None:
    """Beside the user's code, `given` may only repeat what is stored."""
    known, code = dict(flatten(stored)), _users_code(given)
    for key, value in flatten(overlay({}, given)):
        if key not in code and known.get(key) not in (to_table(value), label(value)):
            raise UserError(
                f"{key} can't be set in opening {source}. Pass only your own code again, as in "
                "env=MyEnv or learner=MyLearner."
            )


def changed(folder: Folder, config: Config, overrides: Mapping[str, Any]) -> Config:
    """The settings of a run that has started, with the changes that `resume` allows.

    `config` brings the code. The folder has the last word on what an earlier resume changed.
    """
    require_own(folder, config)
    stored = folder.settings()
    latest = {key: value for key, value in flatten(stored) if _is_resumable(key)}
    layers = to_table(config, with_code=True), latest, overrides
    return _require_resumable(stored, resolve(*layers, join=True))


def _is_resumable(key: str) -> bool:
    return any(fnmatch.fnmatchcase(key, pattern) for pattern in _RESUMABLE)


def _require_resumable(stored: Table, config: Config) -> Config:
    for key, was, now in _differences(stored, config):
        if not _is_resumable(key):
            raise UserError(
                f"{key} can't change from {was!r} to {now!r} in a run that has started. Only "
                "steps, devices, distributed, log and checkpoint can. Train a new run instead."
            )
    return config


def require_own(folder: Folder, config: Config) -> None:
    """Refuse a folder in which another run has taken the place of this one."""
    for key, was, now in _differences(folder.settings(), config):
        if not _is_resumable(key):
            raise UserError(
                f"{folder.path} now holds another run, with {key} = {was!r} and not {now!r}. "
                "Move it away, or load and resume it by itself."
            )


def repeated(folder: Folder, config: Config) -> Config:
    """The settings to continue a run with, which must be its own.

    A frozen team's learner was read from its source, which may be gone by now.
    """
    stored = folder.settings()
    learners = {
        f"teams.{name}.learner": table
        for name, team in config.teams.items()
        if team.frozen and team.learner is None
        if (table := stored.get("teams", {}).get(name, {}).get("learner"))
    }
    if learners and not _users_code(learners):
        config = resolve(to_table(config, with_code=True), learners)
    for key, was, now in _differences(stored, config):
        raise UserError(
            f"{folder.path} was trained with {key} = {was!r}, not {now!r}. Repeat its settings, "
            f"use `popmarl resume`, or choose another {option('out')}."
        )
    return config


def _differences(stored: Table, config: Config) -> list[tuple[str, Any, Any]]:
    """Both as a file holds them. NaN is unequal to itself, but is written the same."""
    old, new = dict(flatten(stored)), dict(flatten(tomllib.loads(config.to_toml())))
    pairs = ((key, old.get(key), new.get(key)) for key in new | old)
    return [(key, was, now) for key, was, now in pairs if was != now and repr(was) != repr(now)]
