"""The run folder, and the details of its files.

- `config.toml` has the final value of every setting. A team's table has only what differs from
  `[learner]`. `[derived]` lists the settings that were derived from `steps`. An entry there may
  have a third value: the default, which a short run has lowered.
- `borrowed.safetensors` is a copy of the weights that `init_from` and `partners.pool` name, written
  before training starts. A seed without a checkpoint starts from this copy.
- `replay.gif` has four episodes of the run's result, if the game can be rendered. Of a list of
  seeds, only the first eight have one. A file of this name that isn't as popmarl wrote it is first
  renamed to `replay-earlier.gif`.
- `tensorboard/`, `wandb/` and `profile/` are there if TensorBoard, W&B and the profiler are on. The
  empty file `wandb/results-STEPS` marks that the final policies have been logged.
- `.lock` and `.lease` keep a second run out, but reading the folder is always allowed. You never
  need to delete them. A run locks `.lock` until its process ends. On a file system without `flock`
  (often Lustre), it keeps renewing `.lease` instead. There a run that was killed on another machine
  holds the folder for 15 more seconds, and `resume` waits for it.

`run.json` has these keys:

- `format`, `versions`: the format number, and the package versions.
- `devices`: the devices that the run started on.
- `env_version`: the version of the game's rules. Opening the run gives a warning if the version
  has changed since.
- `wandb_id`, `wandb`: the W&B run's id, and the project and names that it last had.
- `settings`: a copy of the settings, used to detect edits to `config.toml`.
- `statistics`, `hyperparameters`: the names of the game's statistics and of the learners'
  hyperparameters.

With a list of seeds, the folder holds `config.toml`, `run.json`, any `borrowed.safetensors`, and
one complete run folder `seed-N` per seed.
"""

import json
import os
import uuid
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

import popmarl
from popmarl.config import derived
from popmarl.config.plan import Plan
from popmarl.config.schema import as_toml
from popmarl.config.sources import parse_toml, read_toml
from popmarl.core.errors import UserError, option
from popmarl.core.field_types import Table
from popmarl.runtime.sweeps import sweep_run_id
from popmarl.storage import files, locking, migrations
from popmarl.storage.files import draft_of, replacing

FORMAT = 3
_WANDB_LINKS = ("latest-run", "debug.log", "debug-internal.log")
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "numpy")


class Folder:
    def __init__(self, path: str | Path) -> None:
        if not isinstance(path, str | os.PathLike):
            raise UserError(f"{path!r} is not a folder's name. Give a path, such as run.path.")
        self.path = Path(path).expanduser()
        self.config_file = self.path / files.SETTINGS
        self.record_file = self.path / files.RECORD
        self.metrics_file = self.path / "metrics.jsonl"
        self.league_file = self.path / "league.jsonl"
        self.logs = (self.metrics_file, self.league_file)
        self.checkpoints = self.path / "checkpoints"
        self.borrowed = self.path / "borrowed.safetensors"
        self.profile = self.path / "profile"
        self.tensorboard = self.path / "tensorboard"
        self.gif = self.path / "replay.gif"
        self._lock_files = (self.path / locking.LOCK, self.path / locking.LEASE)
        self._lock: filelock.BaseFileLock | None = None

    def of_seed(self, seed: int) -> "Folder":
        return Folder(self.path / f"seed-{seed}")

    def holds_run(self) -> bool:
        return self.record_file.is_file()

    def is_unused(self) -> bool:
        """What a start that was cut short has left behind counts for nothing."""
        ours = set(self._lock_files)
        if (begun := draft_of(self.record_file)).exists():
            ours |= {begun, self.config_file}
        return not self.path.exists() or (self.path.is_dir() and set(self.path.iterdir()) <= ours)

    def require_unused(self) -> None:
        if self.holds_run():
            raise UserError(
                f"{self.path} already holds a run. Choose another {option('out')}, "
                f"or add {option('resume', True)}."
            )
        if not self.is_unused():
            raise UserError(
                f"{self.path} exists and is not an empty folder. Choose another {option('out')}."
            )

    def lock(self) -> None:
        """Keep other runs out until `unlock`, or until this process ends. All writing needs it."""
        if self._lock:
            return
        try:
            if link := next(filter(Path.is_symlink, self._written()), None):
                raise files.link_refusal(link)
            files.make_folder(self.path)
            self._lock = locking.lock(self.path)
        except OSError as error:
            raise UserError(
                f"Can't write to {self.path}: {error.strerror}. Choose another folder."
            ) from None

    def _written(self) -> Iterator[Path]:
        """All that a run may write to, or into. W&B replaces its own links, and follows none."""
        yield from (self.config_file, self.record_file, *self.logs, self.gif, *self._lock_files)
        yield self.borrowed
        yield from self.path.glob("seed-*")
        for folder in (self.checkpoints, self.profile, self.tensorboard):
            yield folder
            yield from folder.rglob("*")
        for folder in (self.path / "wandb", self.path / ".wandb"):  # W&B prefers the second
            yield folder
            yield from (path for path in folder.glob("*") if path.name not in _WANDB_LINKS)

    def require_locked(self) -> None:
        assert self._lock
        locking.require_held(self._lock)

    def unlock(self) -> None:
        if self._lock:
            self._lock.release()
        self._lock = None

    def claim(self, plan: Plan, devices: list[Any]) -> None:
        """Start a run here, or store the settings under which the one that is locked goes on."""
        if self._lock and self.holds_run():
            self.store(plan, going_on=True)
            return
        self.lock()
        self.require_unused()  # of two runs that were started at once, only one gets the folder
        record = {
            "format": FORMAT,
            "versions": {"popmarl": popmarl.__version__} | {p: version(p) for p in _PACKAGES},
            "devices": [device.device_kind for device in devices],
            "env_version": plan.env.version,
            "wandb_id": sweep_run_id() or uuid.uuid4().hex[:12],
            "statistics": plan.statistics,
            "hyperparameters": sorted(
                {name for learner in plan.learners.values() for name in learner.hyperparameters}
            ),
            "settings": as_toml(plan.settings),
        }
        files.write_new(draft := draft_of(self.record_file), _as_json(record))
        files.write_new(self.config_file, plan.toml)
        files.flush_folder(self.path)
        files.rename(draft, self.record_file)

    def store(self, plan: Plan, going_on: bool = False) -> None:
        """A stop between the two files leaves what looks like an edit that `resume` allows."""
        record, stored, wanted = self.record(), self.settings(), plan.settings
        changed = stored != wanted or derived.listing(stored) != derived.listing(wanted)
        if changed or (going_on and record["format"] != FORMAT):
            with replacing(self.config_file) as draft:
                draft.write_text(plan.toml, "utf-8")
        new: Table = {"format": FORMAT} if changed or going_on else {}
        if going_on:  # the game may have gained some
            names = [*record["statistics"], *plan.statistics]
            new["statistics"] = list(dict.fromkeys(names))
        if going_on or "settings" in record:  # an older run's are checked only as it goes on
            new["settings"] = as_toml(wanted)
        self.amend(new)

    def amend(self, entries: Table) -> None:
        """Add to `run.json`."""
        if (record := self.record()) != record | entries:
            with replacing(self.record_file) as draft:
                draft.write_text(_as_json(record | entries), "utf-8")

    def set_logs_aside(self) -> list[Path]:
        """Rename the logs that have lines, so that a fresh start loses nothing."""
        return [files.set_aside(log) for log in self.logs if log.exists() and log.stat().st_size]

    def record(self) -> Table:
        """The contents of `run.json`."""
        if not self.holds_run():
            cause = "has no run.json" if self.path.exists() else "doesn't exist"
            raise UserError(f"{self.path} {cause}. Name a folder that `popmarl train` wrote.")
        try:
            record: Table = json.loads(self.record_file.read_text("utf-8-sig"))
            found = record["format"]
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self.record_file} is damaged. Restore it from a copy.") from None
        if found not in range(1, FORMAT + 1):
            raise UserError(
                f"{self.path} has format {found!r}, and this popmarl reads up to {FORMAT}. "
                "Upgrade popmarl."
            )
        return record

    def settings(self) -> Table:
        """The contents of `config.toml`."""
        found = self.record()["format"]
        return migrations.run_settings(derived.mark_derived(read_toml(self.config_file)), found)

    def trained_with(self) -> Table | None:
        """The settings as popmarl last stored them, before any edit. Format 1 didn't keep them."""
        record = self.record()
        if not isinstance(text := record.get("settings"), str):
            return None
        return migrations.run_settings(parse_toml(text, self.record_file), record["format"])


def _as_json(record: Table) -> str:
    return files.json_text(record, indent=2) + "\n"
