import gc
import os
import signal
import sys
import tempfile
from unittest import mock

import jax
import pytest
from hypothesis import settings
from jax.experimental.compilation_cache import compilation_cache

import popmarl
from popmarl.cli import commands
from popmarl.runtime.compilation_cache import switch_on

os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
_caches = tempfile.TemporaryDirectory()  # for subprocesses, in place of the user's own
for name in ("XDG_CACHE_HOME", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR"):
    os.environ[name] = _caches.name
# Many tests need several devices, so a GPU is used only on request: JAX_PLATFORMS=cuda,cpu.
jax.config.update("jax_platforms", os.environ.setdefault("JAX_PLATFORMS", "cpu"))
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers would share it
jax.config.update("jax_num_cpu_devices", 8)

# Tests are small, so their time goes into compiling. Subprocesses compile as users do.
jax.config.update("jax_disable_most_optimizations", True)
gc.set_threshold(100_000)  # tracing makes many objects, and few cycles
if jax.__version_info__ < (0, 11):  # these halve the time, but XLA stops at a flag that it lacks
    flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    with mock.patch.dict(os.environ, XLA_FLAGS=flags):
        jax.jit(lambda: 0)()  # XLA reads its flags once

# A suite that is started under `nohup`, or in the background, must not pass on ignored signals.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

settings.register_profile("quick", deadline=None, derandomize=True, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The files that take longest go first, so that both workers are busy until the end."""
    items.sort(key=lambda item: not item.nodeid.startswith(("tests/training", "tests/test_")))


@pytest.fixture(scope="session", autouse=True)
def _compile_equal_programs_once(tmp_path_factory, worker_id):
    own = tmp_path_factory.getbasetemp()
    shared = own if worker_id == "master" else own.parent  # by the workers of this run alone
    jax.config.update("jax_compilation_cache_dir", str(shared / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    switch_on()  # our own store, whose writes are atomic
    compilation_cache.reset_cache()


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["popmarl", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            commands.main()
        return stop.value.code, *capsys.readouterr()

    return run


TINY = {
    "steps": 240,
    "league": {"panel_every": 0},
    "env": {"size": 5, "preparation_steps": 2, "seeking_steps": 3},
    "learner": {"num_envs": 8, "rollout_length": 5, "minibatches": 2, "network": {"hidden": [13]}},
}


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run of a small hide-and-seek, which no test may change."""
    out = tmp_path_factory.mktemp("runs") / "tiny run é"
    return popmarl.train(popmarl.configure("hide-and-seek", **TINY), out)


@pytest.fixture(scope="session")
def duel_run(tmp_path_factory):
    """Twelve rounds with three members, logged every third. No test may change it."""
    from tests.toys import duel  # only once JAX is set up

    learner = {"learning_rate": [1e-3, 2e-3, 3e-3]}
    config = duel(steps=480, population=3, learner=learner, log={"points": 4})
    return popmarl.train(config, tmp_path_factory.mktemp("runs") / "duel")
