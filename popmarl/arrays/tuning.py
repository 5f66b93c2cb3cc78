"""The `tuning` setting: which kind of machine the work is laid out for.

A CPU pays for arithmetic. So it skips work that can't matter, and takes the rest in pieces that
fit its cache. A GPU pays for every kernel that it launches, every byte that they move, and every
branch, at which the host waits for it. So it does all of the work, in a few large kernels.

Both ways give the same results, to rounding, and either runs on any machine. The choice is made
while a program is traced, by the few functions that ask `for_gpu`. The main ones are:

- `training/layouts.py`. On a CPU, each step resets finished games, builds its transition and counts
  its statistics. On a GPU the loop only acts and steps, and the rest is done for all steps at once.
- `batching.skippable`. A CPU skips work that no game needs, such as resets or an inactive team.
- `loops.scan`. A GPU packs small arrays into one, since each would cost a kernel in every turn.
- `batching.reduce_few`. A GPU spells out a sum over a few numbers, so that it shares a kernel.
- `loops.recurrence`, for GAE and λ-returns. A GPU scans in parallel, in log₂ of the steps.
- `learners/passes.py`. A CPU's critic takes one time step at a time, its gradients skip steps
  without decisions, and in a game of turns it packs the decisions together first.
- `networks/layers.py`. A CPU transposes operands for XLA's fast products. A GPU takes narrow layers
  as plain sums, and folds a bias into the product where that moves fewer bytes.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal, NamedTuple, TypeAlias

import jax

Tuning: TypeAlias = Literal["auto", "cpu", "gpu"]

_FIRST_WITH_BFLOAT16 = 8.0  # NVIDIA's compute capability, which the A100 has
_BYTES_IN_A_LAUNCH = 4_000_000  # 1.2 µs at 3.3 TB/s


class Machine(NamedTuple):
    """What a program is traced for."""

    for_gpu: bool  # the tuning, which need not be the hardware's own
    is_cpu: bool
    has_bfloat16: bool  # in hardware, so that it is faster than float32
    members: int  # of a team, over all seeds, that share the device and each of its kernels

    @classmethod
    def of(cls, device: jax.Device, tuning: Tuning = "auto", members: int = 1) -> "Machine":
        is_cpu = device.platform == "cpu"
        capability = str(getattr(device, "compute_capability", ""))  # AMD's are words
        new = capability.replace(".", "").isdecimal() and float(capability) >= _FIRST_WITH_BFLOAT16
        return cls(not is_cpu if tuning == "auto" else tuning == "gpu", is_cpu, new, members)


_traced_for = jax.make_user_context(None)  # `jit` traces anew when this changes


def tracing_for(machine: Machine) -> AbstractContextManager[None]:
    context: AbstractContextManager[None] = _traced_for(machine)
    return context


def machine() -> Machine:
    """The one that is being traced for. Outside training, that is JAX's own first device."""
    return _traced_for.value or Machine.of(jax.local_devices()[0])


def for_gpu() -> bool:
    return machine().for_gpu


def outweighs_a_launch(numbers: int) -> bool:
    """Whether moving so many of each member's numbers takes longer than launching a kernel."""
    return 4 * numbers * machine().members > _BYTES_IN_A_LAUNCH


@contextmanager
def full_precision(stage: str) -> Iterator[None]:
    """A stage of the work, by its name in a profile, whose products keep all of float32.

    By default a GPU rounds their factors to TF32's ten bits. That does for networks, but not for
    a game's rules or the league's sums.
    """
    with jax.named_scope(stage), jax.default_matmul_precision("highest"):
        yield
