"""Checks a table against a dataclass, and words the first fault for the user."""

import dataclasses
import reprlib
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from popmarl.errors import UserError, unknown

T = TypeVar("T")


def validated(kind: type[T], table: object, prefix: str) -> T:
    """`kind(**table)`, checked. `prefix` is the table's dotted key, with its final dot."""
    _refuse_unknown_keys(kind, table, prefix)
    try:
        return TypeAdapter(kind).validate_python(table)
    except ValidationError as error:
        fault = error.errors()[0]
    if isinstance(cause := fault.get("ctx", {}).get("error"), UserError):
        raise UserError(f"In {prefix[:-1]}: {cause}") from None
    key = prefix + ".".join(part for part in fault["loc"] if isinstance(part, str))
    rule = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    rule = rule.replace("a valid tuple", 'a list, as in [1, 2] or ["a", "b"]')
    if fault["type"] == "int_parsing_size":
        rule = "should be smaller"
    raise UserError(f"{key} {rule}, but is {reprlib.repr(fault['input'])}.") from None


def require_table(value: object, key: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise UserError(
            f"{key} should be a table of settings, but is {reprlib.repr(value)}. "
            f"Write {key}.KEY=VALUE."
        )
    return dict(value)


def _refuse_unknown_keys(kind: Any, table: object, prefix: str) -> None:
    hints = typing.get_type_hints(kind)
    names = [field.name for field in dataclasses.fields(kind)]
    for key, value in require_table(table, prefix[:-1]).items():
        if key not in names:
            raise unknown("setting", f"{prefix}{key}", [prefix + name for name in names])
        if dataclasses.is_dataclass(hints[key]) and not dataclasses.is_dataclass(value):
            _refuse_unknown_keys(hints[key], value, f"{prefix}{key}.")
