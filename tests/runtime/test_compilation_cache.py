"""JAX's real cache, with the files that crashes and full disks leave."""

import errno
import os
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from jax._src import compilation_cache as jaxs_cache
from jax._src import compiler

from popmarl.runtime import compilation_cache

FRESH = {"jax_compilation_cache_dir": None, "jax_compilation_cache_max_size": -1}
FRESH |= {"jax_persistent_cache_min_compile_time_secs": 0}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    before = {name: jax.config.values[name] for name in FRESH}
    for name, value in FRESH.items():
        jax.config.update(name, value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    compilation_cache.switch_on()
    yield tmp_path / "popmarl"
    for name, value in before.items():
        jax.config.update(name, value)
    jaxs_cache.reset_cache()


@pytest.fixture
def compiles(monkeypatch):
    """Whether the program with this number has to be compiled. It must be right, and not warn."""
    made, make = [], compiler.backend_compile_and_load
    monkeypatch.setattr(
        compiler, "backend_compile_and_load", lambda *x, **y: made.append(1) or make(*x, **y)
    )

    def compiles(number):
        made.clear()
        with warnings.catch_warnings(action="error"):
            assert float(jax.jit(lambda x: x + number)(np.float32(1))) == number + 1
        return bool(made)

    return compiles


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize(
    "tear",
    [lambda x: x[: len(x) // 2], lambda x: b"", lambda x: x[:99].ljust(len(x), b"\0")],
    ids=["half", "empty", "zeros"],
)
def test_a_torn_entry_costs_one_compilation(tear, moved, folder, compiles):
    if moved:
        jax.config.update("jax_compilation_cache_dir", str(folder := folder / "moved"))
        jax.config.update("jax_compilation_cache_max_size", -1)
    assert [compiles(1), compiles(1)] == [True, False]
    (entry,) = folder.glob("*-cache")
    entry.write_bytes(tear(entry.read_bytes()))
    assert [compiles(1), compiles(1)] == [True, False]


def test_an_entry_without_its_time_of_use_does_not_keep_others_out(folder, compiles):
    (folder / "other-cache").write_bytes(b"half")
    assert [compiles(1), compiles(1)] == [True, False]


@pytest.mark.parametrize("cause", [errno.ENOSYS, errno.ENOLCK])
def test_the_cache_needs_no_lock(cause, folder, compiles, monkeypatch):
    def flock(*_):
        raise OSError(cause, os.strerror(cause))

    monkeypatch.setattr("fcntl.flock", flock)
    (folder / ".lockfile").write_text("1\nanother-node\n")
    assert [compiles(1), compiles(1)] == [True, False]


def test_a_full_disk_leaves_no_half_entry_and_keeps_the_others_in_use(folder, compiles):
    resource = pytest.importorskip("resource")
    compiles(1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4, limits[1]))
    try:
        found = [compiles(1), compiles(2)]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (found, len(list(folder.glob("*-cache*")))) == ([False, True], 1)
    assert [compiles(2), compiles(2)] == [True, False]


def test_what_was_used_longest_ago_goes_first(folder, compiles):
    (draft := folder / "killed-cache.1f.draft").write_bytes(bytes(1000))
    (notes := folder / "my-cache.txt").write_bytes(bytes(100_000))
    compiles(1), compiles(2)
    size = sum(entry.stat().st_size for entry in folder.glob("*-cache"))
    jax.config.update("jax_compilation_cache_max_size", size + 500)
    jaxs_cache.reset_cache()
    for age, file in enumerate(sorted(folder.iterdir(), key=lambda x: x.stat().st_mtime_ns)):
        os.utime(file, (age, age))  # so that a coarse clock can tell them from what follows
    assert [compiles(1), compiles(3), compiles(1), compiles(3)] == [False, True, False, False]
    assert (draft.exists(), notes.exists(), len(list(folder.glob("*-atime")))) == (False, True, 2)
    assert compiles(2)


@pytest.mark.parametrize(
    ("processes", "backend", "cached"), [(2, "gpu", False), (1, "gpu", True), (2, "cpu", True)]
)
def test_several_gpu_processes_all_compile(
    processes, backend, cached, folder, compiles, monkeypatch
):
    """Else one that has found the program leaves the others waiting for its share of the timing."""
    monkeypatch.setattr(jax, "process_count", lambda: processes)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert [compiles(1), compiles(1)] == [True, not cached]


@pytest.mark.parametrize("fault", ["shared", "foreign", "relative"])
def test_no_program_comes_from_a_folder_that_others_could_fill(fault, folder, monkeypatch):
    jax.config.update("jax_compilation_cache_dir", None)
    monkeypatch.setenv("HOME", os.devnull)
    if fault == "shared":
        folder.chmod(0o770)
    elif fault == "foreign":
        monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    else:
        monkeypatch.chdir(folder.parent)
        monkeypatch.setenv("XDG_CACHE_HOME", ".")
    compilation_cache.switch_on()
    assert (jax.config.jax_compilation_cache_dir, compilation_cache.own_store()) == (None, None)


def test_a_jax_without_its_private_store_costs_only_the_cache(tmp_path):
    script = """
import sys, jax
moved = sys.modules.pop("jax._src.compilation_cache")
from popmarl.runtime import compilation_cache, program_cache, signals
sys.modules[moved.__name__], signals.began = moved, 2**63
compilation_cache.switch_on()
print(program_cache.compiled(jax.numpy.negative, 2.0)(2.0), jax.config.jax_compilation_cache_dir)
"""
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert said == "-2.0 None\n"
    assert not list(tmp_path.iterdir())


def test_the_compilation_cache_is_on_unless_the_user_has_settled_it(tmp_path):
    script = """
import os, sys, jax, jax.numpy as jnp
from popmarl.runtime.compilation_cache import switch_on
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jnp.ones(3) + 1
os.environ["XDG_CACHE_HOME"] = os.devnull
switch_on()
os.environ["XDG_CACHE_HOME"] = sys.argv[1]
jax.config.update("jax_enable_compilation_cache", False)
switch_on()
assert not os.listdir(sys.argv[1])
jax.config.update("jax_enable_compilation_cache", True)
switch_on()
jnp.ones(3) * 2
jax.config.update("jax_compilation_cache_dir", "mine")
switch_on()
assert jax.config.jax_compilation_cache_dir == "mine"
"""
    unset = {name: x for name, x in os.environ.items() if "COMPILATION_CACHE" not in name}
    subprocess.run([sys.executable, "-c", script, tmp_path], env=unset, check=True)
    assert list(Path(tmp_path, "popmarl").glob("jit_multiply*"))
