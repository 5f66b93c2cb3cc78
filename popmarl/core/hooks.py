"""The one place that looks for hooks on a user's object.

`Env`, `Learner` and `Matchmaker` are base classes, which declare every hook and its default. A
user's class need not inherit from them: `adapted` wraps its object so that it seems to.
"""

import contextlib
import difflib
import functools
import inspect
import warnings
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar, cast

from popmarl.core.errors import UserError

T = TypeVar("T")

_NEAR = 0.81  # of difflib's ratio: `rendre` is near `render`, and `view` is not near `review`
_MOST_LETTERS = 2  # that a near miss adds or drops: `log_probabilities` is a name of its own
_SETTINGS = {"network", "learning_starts"}  # `networks` and `learning_rates` are no misspellings
_PORT = "Write its rules in JAX, as docs/porting.md shows."
_NOT_JAX = {  # by the package that a game's class comes from: its name, and the way forward
    "pettingzoo": ("PettingZoo", _PORT),
    "gymnasium": ("Gymnasium", f"{_PORT} gymnax/NAME has many of them already."),
    "pyspiel": ("OpenSpiel", "If it is small, name it instead, as in openspiel/kuhn_poker."),
}


class _Adapter:
    """Has the plain object's public attributes, and the base class's defaults for the rest."""

    def __init__(self, base: type, plain: object) -> None:
        self._base, self._plain = base, plain

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(self._plain, name):
            return getattr(self._plain, name)
        return object.__getattribute__(self, name)

    def __eq__(self, other: object) -> bool:
        return bool(self._plain == unadapted(other))

    def __hash__(self) -> int:
        return hash(self._plain)

    def __reduce__(self) -> tuple[Any, ...]:
        return _wrapped, (self._base, self._plain)


def adapted(base: type[T], made: object, what: str) -> T:
    """`made` as an instance of `base`. `what` names it, if it lacks a hook or has misspelt one."""
    packages = {x.__module__.partition(".")[0] for x in type(made).__mro__}
    for library, advice in (_NOT_JAX[x] for x in sorted(packages & _NOT_JAX.keys())):
        if not hasattr(made, "teams"):
            raise UserError(
                f"{what} is a game of {library}'s, and popmarl compiles its games into training, "
                f"so they must be pure JAX. {advice}"
            )
    hooks: dict[str, Any] = {
        name: getattr(base, name, None)
        for owner in base.__mro__
        for name in (*vars(owner), *inspect.get_annotations(owner))
        if not name.startswith("_")
    }
    if isinstance(made, base):
        _uncover(base, made, hooks.keys() - {"timing"})  # whose promises are not inherited
    result, missing = _wrapped(base, made), []
    for name, default in sorted(hooks.items()):
        is_method = inspect.isfunction(default)
        if implements(result, default) if is_method else _sets(base, made, name):
            if is_method and not callable(getattr(made, name)):
                raise UserError(f"In {what}, {name} must be a method. Rename it, or make it one.")
            continue
        near = _near_miss(made, name, is_method, hooks)
        if not hasattr(base, name) or getattr(default, "__isabstractmethod__", False):
            missing.append(f"{name} (it has {near})" if near else name)
        elif near and name not in _SETTINGS:
            _warn(what, near, name)
    if missing:
        raise UserError(
            f"{what} lacks {', '.join(missing)}. Implement all of popmarl.{base.__name__}."
        )
    return result


def warn_of_misspelt(subclass: type, hooks: Collection[str]) -> None:
    """For the further methods that a built-in class lets its subclasses override."""
    for name in hooks:
        if name not in vars(subclass) and (near := _near_miss(subclass, name, True, hooks)):
            _warn(subclass.__name__, near, name)


def _warn(what: str, near: str, hook: str) -> None:
    warnings.warn(
        f"{what} has {near}, which popmarl ignores. Did you mean the hook {hook}? If not, start "
        "its name with an underscore.",
        stacklevel=3,
    )


def unadapted(made: object) -> Any:
    """The object as its user made it."""
    return made._plain if isinstance(made, _Adapter) else made


def implements(made: object, hook: Callable[..., Any]) -> bool:
    """Whether `made` has a method of its own for a hook, such as `Env.render`."""
    method = getattr(made, hook.__name__)
    return getattr(method, "__func__", method) is not hook


def _uncover(base: type, made: Any, names: Iterable[str]) -> None:
    """Give back the hooks that the defaults hide: those of a later mixin, or of `__getattr__`."""
    behind: Any = super(cast(Any, base.__mro__[-2]), made)
    forward = getattr(type(made), "__getattr__", None)
    for name in names:
        if hasattr(base, name) and not _sets(base, made, name):
            with contextlib.suppress(AttributeError):
                if forward and not hasattr(behind, name):
                    vars(made)[name] = forward(made, name)
                else:
                    vars(made)[name] = getattr(behind, name)


def _near_miss(made: object, hook: str, is_method: bool, hooks: Collection[str]) -> str | None:
    strays = {
        name.lower(): name
        for name in dir(made)
        if name[0] != "_" and name not in hooks and abs(len(name) - len(hook)) <= _MOST_LETTERS
        if callable(inspect.getattr_static(made, name, None)) == is_method
    }
    return next((strays[x] for x in difflib.get_close_matches(hook, strays, 1, _NEAR)), None)


def _sets(base: type, made: object, name: str) -> bool:
    """Whether `made` has a value of its own for an attribute."""
    default = inspect.getattr_static(base, name, _sets)
    return hasattr(made, name) and inspect.getattr_static(made, name, None) is not default


def _wrapped(base: type[T], made: object) -> T:
    return made if isinstance(made, base) else cast(T, _adapter_for(cast(Any, base))(base, made))


@functools.cache
def _adapter_for(base: type) -> type:
    return type(f"Adapted{base.__name__}", (_Adapter, base), {})
