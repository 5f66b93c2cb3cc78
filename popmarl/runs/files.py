"""Writing files so that neither a crash nor a slip of the hand loses anything."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from popmarl.errors import Failure, UserError

DRAFT = ".draft"  # ends the name of whatever is not whole yet
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def draft_of(path: Path) -> Path:
    return path.with_name(path.name + DRAFT)


def flush(path: Path) -> None:
    """Else a power cut could leave a finished name on an unfinished file."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which takes the place of `path` once it is whole."""
    path = path.resolve()
    try:
        yield (draft := draft_of(path))
        flush(draft)
        draft.replace(path)
    finally:
        draft_of(path).unlink(missing_ok=True)


@contextlib.contextmanager
def needing_room(place: Path, advice: str = "") -> Iterator[None]:
    """Word a full disk, or a quota that is used up."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        said = f"Can't write to {place}: {error.strerror}. Free some space on that disk. {advice}"
        raise Failure(said.strip()) from None


def destination(out: str | Path | None, default: str, replace: bool = True) -> Path:
    """Where to write a result: `out`, or else a new file. It fails now, not after the work."""
    path = Path(out).expanduser() if out else unused_path(Path(default))
    suffix = Path(default).suffix
    try:
        if path.suffix.lower() != suffix or path.is_dir():
            raise UserError(f"Can't write {path}. Give a file name that ends in {suffix}.")
        if path.exists() and not replace:
            raise UserError(f"{path} exists already. Choose another name, or remove it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft_of(path.resolve()).touch()
        draft_of(path.resolve()).unlink()
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}. Choose another place.") from None
    return path


def unused_path(path: Path) -> Path:
    """`path`, with a number added if that is needed to overwrite nothing."""
    candidate, number = path, 1
    while candidate.exists():
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate
