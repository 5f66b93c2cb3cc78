"""`make_env` and `check_env`: an environment by itself, outside any run."""

import inspect
from dataclasses import dataclass
from typing import Any

import jax

from popmarl.arrays.trees import bytes_of
from popmarl.config import components
from popmarl.config.components import Component
from popmarl.config.registry import ENVS
from popmarl.config.validation import validated
from popmarl.core.errors import UserError
from popmarl.core.field_types import Count, Seed, Table
from popmarl.core.hooks import adapted, unadapted
from popmarl.envs import contract
from popmarl.envs.protocol import Env
from popmarl.runtime import compilation_cache
from popmarl.runtime.devices import claim_cores, share_gpus
from popmarl.runtime.memory import require_host_room


@dataclass(frozen=True)
class _Trial:
    """The keyword arguments of `check_env`."""

    games: Count
    steps: Count
    seed: Seed


def make_env(name: Any, /, **options: Any) -> Env:
    """The environment of that name, or made by that factory, with its options."""
    env: Env = unadapted(load_env(components.as_table(name) | options))
    return env


def check_env(env: object, *, games: int = 16, steps: int = 200, seed: int = 0) -> None:
    """Play random legal moves, and raise `UserError` at the first breach of the protocol.

    `env` is an environment, or a name, class or factory. Each of `games` is followed until it
    ends, or for `steps`.
    """
    given = validated(_Trial, {"games": games, "steps": steps, "seed": seed}, "")
    game = as_env(env)
    seen = jax.eval_shape(lambda: [team.blank_observation(team.size) for team in game.teams])
    needed = 2 * given.games * given.steps * bytes_of(seen)  # all games are played twice
    require_host_room(needed, "What the agents see in these games", "`games` or `steps`")
    contract.check_play(game, given.games, given.steps, given.seed)


def as_env(given: object) -> Env:
    """From an environment, or a name, class or factory."""
    if isinstance(given, str) or inspect.isclass(given) or inspect.isfunction(given):
        return load_env(components.as_table(given))
    claim_cores()
    share_gpus()
    contract.check_teams(env := adapted(Env, given, type(given).__name__))  # type: ignore[type-abstract]
    return env


def load_env(table: Table) -> Env:
    """The environment that an `env` table describes, once JAX is set up for it."""
    claim_cores()
    share_gpus()
    compilation_cache.switch_on()
    env: Env = build_env(table).built
    return env


def build_env(table: Table) -> Component:
    if "name" not in table:
        raise UserError(
            "No environment is set. Name a preset, such as hide-and-seek, or set env.name. "
            "`popmarl list` shows both."
        )
    env = components.build(ENVS, table, "env")
    contract.check_teams(env.built)
    return env
