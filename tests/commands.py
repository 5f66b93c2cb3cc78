"""Commands and scripts, run as users run them."""

import os
import subprocess
import sys
import time
from pathlib import Path

import popmarl

ROOT = Path(__file__).parents[1]


def started(*command, cwd, **options):
    """A process that finds the tests' toys, and compiles quickly."""
    quick = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_NUM_CPU_DEVICES": "2"}
    quick["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | quick | options.pop("env", {})
    environment.pop("WANDB_SERVICE", None)  # which an earlier test's W&B leaves, to share its own
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=environment, **pipes, **options)


def trained(out, *words):
    """The run that the command makes."""
    command = [sys.executable, "-m", "popmarl", "train", *words, "log.progress=false", "--out", out]
    began = time.perf_counter()
    subprocess.run(command, check=True)
    print(f"\n{' '.join(words)}: {time.perf_counter() - began:.0f} s", end="")
    return popmarl.load(out)


def experiment(name, folder):
    """What a script prints, when it is run in that folder."""
    script = ROOT / "experiments" / f"{name}.py"
    said = subprocess.check_output([sys.executable, script], cwd=folder, text=True)
    print(said)
    return said
