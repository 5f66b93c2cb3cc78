"""Types for settings. `pydantic` checks a component's fields against them."""

import contextlib
import functools
import math
import re
import sys
from collections.abc import Iterable
from typing import Annotated, Any, TypeAlias

from pydantic import BeforeValidator, Field, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from popmarl.core.errors import UserError

_EXACT = 2**53  # below this, a float holds every whole number
_MAX_LAYERS = 1024  # each is traced and compiled apart
_MAX_REPEATS = 1 << 20  # nothing is logged or saved, and Ctrl-C waits, until they are all done

Table: TypeAlias = dict[str, Any]
"""Settings, as TOML has them."""

Schema: TypeAlias = dict[str, Any]
"""A type, as a JSON Schema."""


class _Flat(GenerateJsonSchema):
    """Leaves out `None`, the defaults, and whatever JSON can't describe."""

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def complex_schema(self, schema: Any) -> Schema:
        return {}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}


@functools.cache
def schema_of(kind: Any) -> Schema:
    """What pydantic makes of a type: its fields, items, choices and bounds."""
    return TypeAdapter(kind).json_schema(schema_generator=_Flat)


class Spelled:
    """A value that also knows how it was typed, as 1.5 may have been `1.50`."""

    value: Any
    text: str

    def __repr__(self) -> str:
        return self.text


def _refuse_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def as_whole(value: object) -> object:
    """`1e6` as an integer, also in quotes. Anything else is left as it is."""
    value = value.value if isinstance(value, Spelled) else value
    if isinstance(value, str | float):
        with contextlib.suppress(ValueError):
            if (number := float(value)).is_integer() and abs(number) < _EXACT:
                return int(number)
    return value


def _whole(value: object) -> object:
    if isinstance(value, int) and abs(value) > sys.float_info.max:  # schedules divide by steps
        raise ValueError("should be smaller")
    return as_whole(value)


def as_spelled(typed: str, names: Iterable[str]) -> str:
    """The name that differs from `typed` only in capitals, hyphens and the like, or `typed`."""
    return {_bare(name): name for name in names}.get(_bare(typed), typed)


def _bare(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()


Whole: TypeAlias = Annotated[int, BeforeValidator(_whole), BeforeValidator(_refuse_booleans)]
Count: TypeAlias = Annotated[Whole, Field(ge=1, lt=2**31)]  # JAX counts in 32 bits
Size: TypeAlias = Annotated[Whole, Field(ge=0, lt=2**31)]
Seed: TypeAlias = Annotated[Whole, Field(ge=0, lt=2**32)]
Repeats: TypeAlias = Annotated[Whole, Field(ge=1, le=_MAX_REPEATS)]  # within one update
Widths: TypeAlias = Annotated[tuple[Count, ...], Field(max_length=_MAX_LAYERS)]
MAX_SIMULATIONS = 10_000  # of one search, whose time grows with their square
Simulations: TypeAlias = Annotated[Whole, Field(ge=1, le=MAX_SIMULATIONS)]
SimulationsOrNone: TypeAlias = Annotated[Whole, Field(ge=0, le=MAX_SIMULATIONS)]
Lookahead: TypeAlias = Annotated[Whole, Field(ge=1, le=64)]  # each step is compiled apart
Real: TypeAlias = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_refuse_booleans)]
Positive: TypeAlias = Annotated[Real, Field(gt=0)]
NonNegative: TypeAlias = Annotated[Real, Field(ge=0)]
Share: TypeAlias = Annotated[Real, Field(ge=0, le=1)]


def divisors(whole: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(whole) + 1) if whole % n == 0]
    return sorted({*small, *(whole // n for n in small)})


def require_divisor(part_name: str, part: int, whole_name: str, whole: int) -> None:
    """Refuse a count that doesn't divide another, naming the nearest values that would do."""
    if whole % part == 0:
        return
    parts = sorted(sorted(divisors(whole), key=lambda n: abs(n - part))[:2])
    wholes = [n for n in (whole // part * part, (whole // part + 1) * part) if n]
    raise UserError(
        f"{whole_name} ({whole}) doesn't divide into {part} {part_name}. "
        f"Set {part_name} to {' or '.join(map(str, parts))}, "
        f"or {whole_name} to {' or '.join(map(str, wholes))}."
    )
