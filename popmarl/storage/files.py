"""Writing files so that neither a crash nor a slip of the hand loses anything."""

import contextlib
import errno
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from popmarl.core.errors import Failure, UserError
from popmarl.storage import seals

DRAFT = ".draft"  # ends the name of whatever is not whole yet
RECORD, SETTINGS = "run.json", "config.toml"  # these mark a run's folder
_NAME_BYTES = 180  # of the 255 that a file's name may have
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def draft_of(path: Path) -> Path:
    return path.with_name(path.name + DRAFT)


def _draft_beside(path: Path) -> Path:
    """Among the user's files, one of which may well be called `report.html.draft`."""
    return path.with_name(f"{path.name}.popmarl{DRAFT}")


def flush(path: Path) -> None:
    """Else a power cut could leave a finished name on an unfinished file."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def flush_folder(folder: Path) -> None:
    """A name is part of its folder, and a power cut can undo it until that is on the disk too."""
    if os.name != "posix":
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # some file systems can't
            raise
    finally:
        os.close(descriptor)


def rename(path: Path, new: Path) -> Path:
    """Within a folder, and for good."""
    path.replace(new)
    flush_folder(new.parent)
    return new


def set_aside(path: Path) -> Path:
    """Free the file's name, and give its new one."""
    return rename(path, unused_path(path.with_stem(f"{path.stem}-earlier")))


def make_folder(folder: Path) -> None:
    """With its parents, and for good."""
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for path in missing:
        flush_folder(path.parent)


def write_new(path: Path, text: str) -> None:
    """A file of its own, and not another that a link of this name leads to."""
    path.unlink(missing_ok=True)
    path.write_text(text, "utf-8")
    flush(path)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which takes the place of `path` once it is whole."""
    path = path.resolve()
    (draft := _draft_beside(path)).unlink(missing_ok=True)  # it may be a link
    try:
        yield draft
        flush(draft)
        rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing_own(path: Path) -> Iterator[Path]:
    """The same for a picture, a video or a page, which replaces only one that popmarl wrote."""
    with needing_room(path), replacing(path) as draft:
        yield draft
        seals.seal(draft, path.suffix.lower())
        _require_own(path)  # it may have appeared during the work


def is_foreign(path: Path) -> bool:
    """Whether there is a file that popmarl didn't write, or that has been edited since."""
    return path.exists() and not seals.is_sealed(path, path.suffix.lower())


def _require_own(path: Path) -> None:
    if is_foreign(path):
        raise UserError(
            f"{path} exists already, and is not as popmarl wrote it. Choose another name, or "
            "remove it."
        )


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


def destination(
    out: str | Path | None, default: str, replace: bool = True, suffixes: Sequence[str] = ()
) -> Path:
    """Where to write a result: `out`, or else a new file. It fails now, not after the work.

    With `replace`, it may be a file that was written through `replacing_own`.
    """
    path = Path(out).expanduser() if out else unused_path(Path(default))
    suffixes = suffixes or [Path(default).suffix]
    try:
        if path.suffix.lower() not in suffixes or path.is_dir():
            endings = " or ".join(suffixes)
            raise UserError(f"Can't write {path}. Give a file name that ends in {endings}.")
        if os.path.lexists(path) and not replace:
            raise UserError(f"{path} exists already. Choose another name, or remove it.")
        refuse_link_in_run(path)
        _require_own(path)
        make_folder(path.parent)
        write_new(draft := _draft_beside(path.resolve()), "")
        draft.unlink()
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}. Choose another place.") from None
    return path


def in_a_run(folder: Path) -> bool:
    folder = folder.resolve()
    return any(map(_is_run, (folder, *folder.parents)))


def _is_run(folder: Path) -> bool:
    return (folder / RECORD).is_file() and (folder / SETTINGS).is_file()


def refuse_link_in_run(path: Path) -> None:
    """Also among the folders that lead to `path`, but for a link to a whole run."""
    for place in (path, *path.parents):
        if place.is_symlink() and in_a_run(place.parent) and not _is_run(place):
            raise link_refusal(place)


def link_refusal(path: Path) -> UserError:
    """The folder may be a stranger's, and the link may lead to any of the user's files."""
    return UserError(
        f"{path} is a link to {path.readlink()}, and popmarl writes through no link in a run's "
        "folder. Remove it, or put a copy of what it leads to in its place."
    )


def json_text(value: Any, indent: int | None = None) -> str:
    """JSON has no NaN and no infinity, so those are null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=indent)


def name_for(text: str) -> str:
    """Any text as part of a file's name, with "-" for spaces and what some file system forbids."""
    name = re.sub(r'[-\s\x00-\x1f\x7f\ud800-\udfff<>:"/\\|?*]+', "-", text).strip("-.")
    return name.encode()[:_NAME_BYTES].decode(errors="ignore") or "-"


def unused_path(path: Path) -> Path:
    """`path`, with a number added if that is needed to overwrite nothing."""
    candidate, number = path, 1
    while os.path.lexists(candidate):
        number += 1
        candidate = path.with_stem(f"{path.stem}-{number}")
    return candidate
