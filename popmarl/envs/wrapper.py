"""`popmarl.Wrapper`: any game, with other rewards, views or statistics."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from jax import Array

from popmarl.core.errors import UserError
from popmarl.core.experience import Observation, PyTree
from popmarl.core.hooks import adapted, implements, warn_of_misspelt
from popmarl.envs.protocol import Env, Step
from popmarl.envs.timing import timing_of


class Wrapper(Env):
    """Has the state, the hooks and the attributes of the game `env`, unless a subclass has its own.

    A subclass overrides `change_rewards`, `change_views`, or any hook of `Env`, such as
    `statistics`, for which `super()` has the game's. If its views have other spaces, it also sets
    `teams`. If they have another layout, it must replace or clear those teams' `symmetries`.

    One that changes the views, the rewards or `step` must declare `perfect_information` again, and
    has no `symmetries` unless it sets `teams`. One that changes the views doesn't keep
    `board_text`. A wrapped game is never solved, so its exploitability is not exact.
    """

    env: Any
    """The game that it wraps."""

    def __init__(self, env: Any) -> None:
        if isinstance(env, str) or inspect.isclass(env) or inspect.isfunction(env):
            raise UserError(
                f"{type(self).__name__} wraps a game, but was given {env!r}. Make the game first, "
                "with popmarl.make_env."
            )
        adapted(Env, env, type(env).__name__)  # type: ignore[type-abstract]
        self.env = env

    def __init_subclass__(cls) -> None:
        warn_of_misspelt(cls, ("change_rewards", "change_views"))

    def change_rewards(
        self, state: PyTree, actions: Mapping[str, Array], step: Step, /
    ) -> dict[str, Array]:
        """The rewards by team, [agent], for the game's `step` from that state.

        Scores count them, but `outcome` stays the game's.
        """
        return step.rewards

    def change_views(self, state: PyTree, team: str, seen: Observation, /) -> Observation:
        """What a team sees in place of the game's own observation. `active` stays the game's."""
        return seen

    def observe(self, state: PyTree) -> dict[str, Observation]:
        return {
            team: self.change_views(state, team, seen)._replace(active=seen.active)
            for team, seen in self.env.observe(state).items()
        }

    def step(self, state: PyTree, actions: Mapping[str, Array], key: Array) -> Step:
        step: Step = self.env.step(state, actions, key)
        return step._replace(rewards=self.change_rewards(state, actions, step))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":  # as while it is copied or unpickled
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.env, name)


_VIEWS = (Wrapper.change_views, Wrapper.observe)
_RULES = (*_VIEWS, Wrapper.change_rewards, Wrapper.step)
_OUTDATED_BY: dict[str, tuple[Callable[..., Any], ...]] = {
    # Other views may hide something, and other rewards may not add up to 0.
    "perfect_information": _RULES,
    "board_text": _VIEWS,
}


class _PassedOn:
    """The game's own hook, so that what it lacks, the wrapper lacks too."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, wrapper: Wrapper | None, owner: type) -> Any:
        if wrapper is None:
            return getattr(Env, self._name)
        if self._name == "timing":
            return timing_of(wrapper.env)
        if self._name == "teams" and any(implements(wrapper, x) for x in _RULES):
            return tuple(replace(team, symmetries=()) for team in wrapper.env.teams)
        outdated = any(implements(wrapper, x) for x in _OUTDATED_BY.get(self._name, ()))
        has_it = hasattr(wrapper.env, self._name) and not outdated
        return getattr(wrapper.env if has_it else super(Wrapper, wrapper), self._name)


for _hook in {*vars(Env), *inspect.get_annotations(Env)} - vars(Wrapper).keys():
    if not _hook.startswith("_"):
        setattr(Wrapper, _hook, _PassedOn(_hook))
