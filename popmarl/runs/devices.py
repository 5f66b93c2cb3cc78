"""Finding the devices. On a CPU, each core is made a device of its own."""

import contextlib
import os
import warnings
from typing import Any

import jax

from popmarl.errors import UserError

_COUNT = "jax_num_cpu_devices"
_claimed: int | None = None  # the count that popmarl set, to tell it from one that the user set


def cores() -> int:
    """How many cores this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def claim_cores(at_least: int = 1) -> None:
    """Ask for a CPU device per core, unless the user has set a count or JAX has started."""
    global _claimed
    if not _count_is_the_users():
        count = max(cores(), at_least, _claimed or 1)
        with contextlib.suppress(RuntimeError):  # raised once the backend has started
            jax.config.update(_COUNT, count)
            _claimed = count


def share_gpus() -> None:
    """Have JAX take a GPU's memory as it is needed, and not 75% of it at the start.

    Only training keeps JAX's way, which fragments less. All else may be run beside a training run.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _count_is_the_users() -> bool:
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    return flagged or getattr(jax.config, _COUNT) not in (-1, _claimed)


def choose(wanted: int | str, population: int) -> list[Any]:
    """The devices to train on: equally many of each process's, in the order of the processes."""
    processes = jax.process_count()
    count = count_each(wanted, population, processes)
    return [device for index in range(processes) for device in jax.local_devices(index)[:count]]


def count_each(wanted: int | str, population: int, processes: int) -> int:
    """How many devices a process uses. `auto` leaves out those that wouldn't shorten a round."""
    there, on_cpu = jax.local_device_count(), jax.default_backend() == "cpu"
    how = f'call jax.config.update("{_COUNT}", N) before the first JAX operation'
    if isinstance(wanted, int):
        if wanted > there * processes:
            raise UserError(
                f"devices is {wanted}, but JAX has {there * processes}. Lower it"
                + (f", or {how}." if on_cpu else ".")
            )
        if wanted % processes:
            raise UserError(
                f"devices is {wanted}, which {processes} processes can't share equally. Make it "
                f"a multiple of {processes}."
            )
        return wanted // processes
    if on_cpu and there < min(cores(), population) and not _count_is_the_users():
        warnings.warn(
            f"JAX had already started with {there} CPU device(s) for {cores()} cores. "
            f"To use them all, call popmarl.configure first, or {how}.",
            stacklevel=2,
        )
    per_device = -(-population // (there * processes))
    return -(-population // (per_device * processes))
