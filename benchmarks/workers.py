"""Processes that a benchmark questions in turn, and the environment that holds its peers."""

import functools
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import venv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

_PEERS = Path(__file__).parent / ".peers"


def peers_python(packages: Sequence[str]) -> str:
    """The interpreter of an environment that has these packages, and the JAX that this one has."""
    python = _PEERS / "bin" / "python"
    if not python.exists():
        venv.create(_PEERS, with_pip=True, symlinks=True)
    installed = {package.name.replace("_", "-") for package in importlib.metadata.distributions()}
    extras = "".join(f"[{x}]" for x in ("cuda12", "cuda13") if f"jax-{x}-plugin" in installed)
    extras = "" if first_device() == "cpu" else extras  # NVIDIA's libraries take gigabytes
    jax = f"jax{extras}=={importlib.metadata.version('jax')}"
    subprocess.run([python, "-m", "pip", "install", "--quiet", jax, *packages], check=True)
    return str(python)


def pin_to_one_core() -> None:
    """Child processes inherit this. Where a process can't be pinned, the benchmark stops."""
    if not hasattr(os, "sched_setaffinity"):
        sys.exit("This system can't pin a process to one core. Run the benchmark on Linux.")
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


@functools.cache
def first_device() -> str:
    """The kind of device that a worker's JAX will find, such as cpu."""
    ask = [sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)"]
    return subprocess.check_output(ask, text=True).strip()


def processor() -> str:
    lines = info.read_text().splitlines() if (info := Path("/proc/cpuinfo")).exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


class Worker:
    """Runs `python script --worker name`, which must call `serve`."""

    def __init__(self, python: str, script: str, name: str, one_core: bool = False) -> None:
        self._name = name
        self._process: Any = subprocess.Popen(
            [python, script, "--worker", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=pin_to_one_core if one_core else None,
        )

    def ask(self, request: Any) -> Any:
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            sys.exit(f"The worker for {self._name} has stopped; its error is above.")
        return json.loads(line)

    def close(self) -> None:
        self._process.communicate()


def serve(answer: Callable[[Any], Any]) -> None:
    """Answer requests until there are no more. Whatever else is printed goes to standard error."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), file=answers, flush=True)
