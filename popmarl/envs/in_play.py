"""An environment as training and evaluation call it."""

from collections.abc import Callable
from typing import Any, cast

import jax

from popmarl.envs.protocol import Env
from popmarl.envs.timing import timing_of
from popmarl.tuning import exact

_RULES = (
    *("reset", "observe", "step", "statistics"),
    *("outcome", "scripted", "carry_over", "shaping", "retired"),
)


class _InPlay:
    def __init__(self, env: Env) -> None:
        self.teams, self.timing = tuple(env.teams), timing_of(env)
        for name in _RULES:
            if hasattr(env, name):
                setattr(self, name, _traced_once(getattr(env, name)))


def in_play(env: Env) -> Env:
    """The same game. Each rule is traced only once, and its products are exact."""
    return cast(Env, _InPlay(env))


def _traced_once(rule: Callable[..., Any]) -> Callable[..., Any]:
    """The outer `exact` gives every caller the same context, and the inner names the stage."""
    stage = exact("environment")
    return stage(jax.jit(stage(lambda *arguments: rule(*arguments))))
