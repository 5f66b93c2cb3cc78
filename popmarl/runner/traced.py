"""A launch's program before it is compiled."""

import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple, TypeVar

import jax

from popmarl.runtime import program_cache
from popmarl.runtime.footprint import Footprint
from popmarl.training.averages import Average
from popmarl.training.program import Program
from popmarl.training.round import RoundMetrics, State

T = TypeVar("T")


class Outline(NamedTuple):
    """What tracing tells of a program."""

    state: State  # shapes, as are the next two
    metrics: RoundMetrics
    tested: dict[str, Average]
    needs: Footprint


class Traced:
    """A program's parts, each traced only if what is wanted of it is not in the cache."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def kept(self, name: str, work: Callable[[], T]) -> T:
        return program_cache.kept(self._key_of(name), work)

    def compiled(self, parts: Sequence[str]) -> Iterator[tuple[str, Any]]:
        """Side by side. JAX's settings may be this thread's alone, so it does the tracing."""
        # Several processes time GPU kernels together, so they must meet them in the same order.
        beside = ThreadPoolExecutor(1 if jax.process_count() > 1 else None)
        keys = {part: self._key_of(part) for part in parts}
        found = dict(zip(parts, beside.map(program_cache.load, keys.values()), strict=True))
        yield from ((part, x) for part, x in found.items() if x)
        devices, compiling = list(self.program.sharding.mesh.devices.flat), {}
        for part in (x for x in parts if not found[x]):
            given = keys[part], getattr(self, part).lower(), devices, self.program.options(part)
            compiling[beside.submit(program_cache.compile_and_keep, *given)] = part
        yield from ((compiling[x], x.result()) for x in as_completed(compiling))

    @functools.cached_property
    def _key(self) -> str | None:
        return program_cache.key_of(self.program.identity)

    def _key_of(self, name: str) -> str | None:
        return self._key and f"{self._key}-{name}"

    @functools.cached_property
    def init(self) -> jax.stages.Traced:
        return self.program.trace_init()

    @functools.cached_property
    def scan(self) -> jax.stages.Traced:
        return self.program.trace_scan(self.init.out_info)

    @functools.cached_property
    def panel(self) -> jax.stages.Traced | None:
        return self.program.trace_panel(self.init.out_info, self.scan.out_info[1])

    @functools.cached_property
    def test(self) -> jax.stages.Traced | None:
        return self.program.trace_test(self.init.out_info)
