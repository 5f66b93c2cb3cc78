"""Build this manual as a site, in `build/site`. A broken link or reference is an error.

    python docs/build_site.py

The pages' links are written to work in the repository. So the pages are first copied, with their
links turned, beside the README, the changelog, the reference and each source file that they name.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import popmarl

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
MOVED = {ROOT / "README.md": "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+(?=[)#])")
LANGUAGES = {".py": "python", ".toml": "toml", ".yaml": "yaml", ".sbatch": "sh"}
DOWNLOADS = (".jsonl", ".ipynb")


def gather(folder):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(DOCS, folder, ignore=shutil.ignore_patterns("*.py", "*.md"))
    pages = {"reference.md": reference()}
    for page in (*MOVED, *DOCS.glob("*.md")):
        text = page.read_text("utf-8")
        targets = {link: (page.parent / link).resolve() for link in LINK.findall(text)}
        names = {link: name_of(path) for link, path in targets.items()}
        pages[name_of(page)] = LINK.sub(lambda link, names=names: names[link[0]], text)
        pages |= {names[x]: shown(targets[x]) for x in names if names[x].startswith("source/")}
    for name, text in pages.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def name_of(path):
    """In the site."""
    if path in MOVED:
        return MOVED[path]
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    ending = "" if path.suffix in (*DOWNLOADS, ".md") else ".md"
    return f"source/{path.relative_to(ROOT).as_posix()}{ending}"


def shown(path):
    """A file, or each of a folder's, as a page that the search leaves out."""
    if path.suffix in (*DOWNLOADS, ".md"):
        return path.read_text("utf-8")
    inside = sorted(x for x in path.iterdir() if x.suffix in LANGUAGES) if path.is_dir() else [path]
    parts = [
        f"## {file.name}\n\n" * path.is_dir()
        + f"````{LANGUAGES.get(file.suffix, 'text')}\n{file.read_text('utf-8').rstrip()}\n````\n"
        for file in inside
    ]
    title = path.relative_to(ROOT).as_posix()
    return f"---\nsearch:\n  exclude: true\n---\n# {title}\n\n" + "\n".join(parts)


def reference():
    """Every public name, from its docstring. A learner's own methods are not public."""
    lines = ["# Reference", "[Python](python.md) shows these names in use."]
    for name in sorted(popmarl.__all__, key=lambda x: (x[0].isupper(), x)):
        lines.append(f"::: {getattr(popmarl, name).__module__}.{name}")
        if name == "Run":
            lines[-1] += "\n    options: {inherited_members: true, filters: ['!^_', '!^plan$']}"
    for name in popmarl.learners.__all__:
        if isinstance(learner := getattr(popmarl.learners, name), type):
            options = f"members: false, heading: learners.{name}, toc_label: learners.{name}"
            lines.append(f"::: {learner.__module__}.{name}\n    options: {{{options}}}")
    return "\n\n".join(lines)


if __name__ == "__main__":
    gather(ROOT / "build/manual")
    command = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    sys.exit(subprocess.call(command, cwd=ROOT))
