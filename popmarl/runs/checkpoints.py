"""Checkpoints, through Orbax: one folder per save, named by the number of rounds played."""

import textwrap
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from popmarl.batching import by_name, is_key
from popmarl.errors import UserError
from popmarl.runs.sources import Table
from popmarl.training.round import State

_CAUSE_WIDTH = 160


def latest(folder: Path) -> int | None:
    """The rounds in the newest finished save."""
    saves: list[int] = ocp.utils.checkpoint_steps(folder.resolve()) if folder.is_dir() else []
    return max(saves, default=None)


def save(folder: Path, state: State, journal: Table, keep: int) -> None:
    """Store a state that is on the host, with how far the logs had got. A round is saved once."""
    arrays = {name: _raw(leaf) for name, leaf in by_name(state).items() if leaf.size}
    items = ocp.args.Composite(
        state=ocp.args.StandardSave(arrays), journal=ocp.args.JsonSave(journal)
    )
    options = ocp.CheckpointManagerOptions(
        max_to_keep=keep, enable_async_checkpointing=False, cleanup_tmp_directories=True
    )
    with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
        manager.save(int(state.rounds), args=items)


def restore(folder: Path, rounds: int, shapes: State) -> tuple[State, Table]:
    """A save's state, on the host, and its journal. `shapes` says what the state must be like."""
    wanted = by_name(shapes)
    blanks = {name: _blank(leaf) for name, leaf in wanted.items()}
    # Orbax refuses empty arrays, such as the boxes of a game without any. They hold nothing.
    target = {name: blank for name, blank in blanks.items() if blank.size}
    items = ocp.args.Composite(
        state=ocp.args.StandardRestore(target), journal=ocp.args.JsonRestore()
    )
    path = folder / str(rounds)
    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as reader:
            stored = reader.restore(path.resolve(), args=items)
        arrays = blanks | stored.state
        if wrong := [name for name in blanks if arrays[name].shape != blanks[name].shape]:
            raise ValueError(f"{wrong[0]} has another shape")
    except Exception as error:  # Orbax raises a bare Exception for a truncated file
        cause = textwrap.shorten(str(error), _CAUSE_WIDTH, placeholder="...")
        raise UserError(
            f"Can't read the checkpoint {path} ({cause}). If config.toml was edited, undo that. "
            "Otherwise move it out of the checkpoints folder, to use the one before."
        ) from error
    leaves = [
        jax.random.wrap_key_data(arrays[name]) if is_key(leaf) else arrays[name]
        for name, leaf in wanted.items()
    ]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves), stored.journal


def _raw(leaf: Any) -> np.ndarray:
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def _blank(leaf: Any) -> np.ndarray:
    leaf = jax.eval_shape(jax.random.key_data, leaf) if is_key(leaf) else leaf
    return np.zeros(leaf.shape, leaf.dtype)
