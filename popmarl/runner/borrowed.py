"""What a run takes from other runs and files. Its folder keeps a copy, so that those may go."""

import hashlib
import tomllib
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
import safetensors.numpy
from safetensors.numpy import load_file

from popmarl.config.assembly import blank_pool
from popmarl.config.derived import mark_derived
from popmarl.config.plan import Plan
from popmarl.core.experience import PyTree
from popmarl.runner.pool import frozen_policies
from popmarl.runner.warm_start import initial_weights
from popmarl.runtime import cluster
from popmarl.storage import files, migrations, tensors
from popmarl.storage.differences import barred_differences
from popmarl.storage.folder import FORMAT, Folder
from popmarl.training.roster import InitialWeights


class Borrowed(NamedTuple):
    teams: dict[str, InitialWeights]  # of those with `init_from`
    pool: PyTree  # [partner], or None


def borrow(plan: Plan, folder: Folder, trust: bool) -> Borrowed:
    """From the folder's copy, if it has one for these settings, and else from the sources."""
    if cluster.run_on_leader(lambda: _has_copy(plan, folder)):
        return _read(plan, folder)
    return Borrowed(initial_weights(plan, trust), frozen_policies(plan, trust))


def keep(borrowed: Borrowed, plan: Plan, folder: Folder) -> None:
    # A bfloat16 would be stored as its bits, and nothing says which of these weights are such.
    teams = jax.tree.map(lambda x: x.astype("f4") if x.dtype.kind == "V" else x, borrowed.teams)
    sides = [teams.get(team.name, {}) for team in plan.env.teams]
    if arrays := tensors.arrays_of({"teams": sides, "pool": borrowed.pool}):
        about = {"format": str(FORMAT), "settings": plan.toml}
        with files.replacing(folder.borrowed) as draft:
            tensors.write(draft, arrays, about | {"sha256": _checksum(arrays, plan.toml)})


def _checksum(arrays: Mapping[str, np.ndarray], settings: str) -> str:
    return hashlib.sha256(safetensors.numpy.save(dict(arrays)) + settings.encode()).hexdigest()


def _has_copy(plan: Plan, folder: Folder) -> bool:
    """Before the first save, `config.toml` may be edited. No hyperparameter changes the copy."""
    try:
        with safetensors.safe_open(folder.borrowed, "numpy") as file:
            about = file.metadata()
        if about["sha256"] != _checksum(load_file(folder.borrowed), about["settings"]):
            raise ValueError("its checksum is wrong")
        stored = mark_derived(tomllib.loads(about["settings"]))
        then = migrations.run_settings(stored, int(about["format"]))
    except (KeyError, *tensors.UNREADABLE):
        if folder.borrowed.exists():
            warnings.warn(
                f"{folder.borrowed} is damaged, so the weights come from their sources again, as "
                "those are now.",
                stacklevel=2,
            )
        return False
    harmless = {"seed", *(name for x in plan.learners.values() for name in x.hyperparameters)}
    return all(harmless & set(x.key.split(".")) for x in barred_differences(then, plan.settings))


def _read(plan: Plan, folder: Folder) -> Borrowed:
    arrays, teams, pool = load_file(folder.borrowed), dict[str, InitialWeights](), None
    for side, team in enumerate(plan.env.teams):
        prefix = f"teams.{side}."
        if own := {n.removeprefix(prefix): x for n, x in arrays.items() if n.startswith(prefix)}:
            teams[team.name] = own
    if any(name.startswith("pool") for name in arrays):
        shapes = jax.eval_shape(lambda: blank_pool(plan))
        pool = tensors.filled({"pool": shapes}, arrays.__getitem__)["pool"]
    return Borrowed(teams, pool)
