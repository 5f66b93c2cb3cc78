"""Settings in TOML: presets, the defaults for each game, and users' files."""

import fnmatch
import itertools
import re
import tomllib
from pathlib import Path
from typing import Any, TypeAlias

from popmarl.errors import UserError, unknown
from popmarl.settings import as_spelled
from popmarl.typed_files import MIB, as_size, read_typed

Table: TypeAlias = dict[str, Any]

MAX_FILE_BYTES = 4 * MIB  # the largest matrix game takes about half
MAX_DEPTH = 16
_TEXT = (  # TOML's strings and comments. One that is left open is taken whole, and so only once.
    r'"""(?:\\.|"(?!"")|[^"\\])*+"{0,5}|"(?:\\.|[^"\\\n])*+"?'
    r"|'''(?:'(?!'')|[^'])*+'{0,5}|'[^'\n]*+'?|#.*?$"
)
_TEXT_OR_TRUTH = re.compile(rf"(?P<text>{_TEXT})|\b(?:True|False|TRUE|FALSE)\b", re.M | re.S)
_PRESETS = Path(__file__).parent.parent / "presets"


def presets() -> dict[str, str]:
    """Each preset's name, and the comment on its first line."""
    return {
        path.stem: path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        for path in sorted(_PRESETS.glob("*.toml"))
    }


def read_source(source: str | Path) -> Table:
    """The settings in a preset or a file."""
    if isinstance(source, str) and (name := as_spelled(source, presets())) in presets():
        return read_toml(_PRESETS / f"{name}.toml")
    path = Path(source).expanduser()
    if path.suffix.lower() == ".toml" or path.is_file():
        return read_toml(path)
    raise unknown("preset", str(source), presets())


def pair_defaults(env: str, learner: str) -> Table:
    """The `steps` and the settings with which `learner` learns `env`, where they are known."""
    family, _, game = env.partition("/")
    files = {path.stem: path for path in (_PRESETS / "defaults").glob("*.toml")}
    tables = read_toml(files[family]) if family in files else {}
    defaults = dict(tables.get(learner, {}))
    for pattern, own in tables.get("games", {}).items():
        defaults |= own.get(learner, {}) if fnmatch.fnmatchcase(game, pattern) else {}
    return defaults


def read_toml(path: Path) -> Table:
    return parse_toml(read_typed(path, "settings", MAX_FILE_BYTES), path)


def parse_toml(text: str, source: object) -> Table:
    """TOML with any line endings, in which Python's `True` and `False` pass too."""
    if len(text) > MAX_FILE_BYTES:
        limit = as_size(MAX_FILE_BYTES)
        raise UserError(
            f"{source} has over {limit} of settings, which is the limit. Check the path."
        )
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    require_shallow(text, source)
    try:
        return tomllib.loads(_TEXT_OR_TRUTH.sub(lambda x: x["text"] or x[0].lower(), text))
    except ValueError as error:
        why = str(error).replace("end of document", f"line {len(text.splitlines())}, the last")
        raise UserError(f"{source} is not valid TOML: {why}. Correct that line.") from None


def require_shallow(text: str, source: object) -> None:
    """Before parsing, whose time grows with the square of a dotted key's length."""
    bare = _TEXT_OR_TRUTH.sub("", text)
    brackets = itertools.accumulate(1 if x in "[{" else -1 for x in re.findall(r"[][{}]", bare))
    dots = (part.count(".") for part in re.split(r"[=,\n]", bare))
    if max(itertools.chain(brackets, dots)) > MAX_DEPTH:
        raise UserError(f"{source} is nested too deeply. Settings have at most {MAX_DEPTH} levels.")
