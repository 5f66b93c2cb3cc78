"""The public functions. Each imports its library only when it is called."""

import importlib.util
from typing import Any, Literal

from popmarl.config.make_env import as_env
from popmarl.core.errors import UserError
from popmarl.envs.jaxmarl.making import import_jaxmarl
from popmarl.envs.timing import timing_of


def to_gymnasium(env: Any, /, *, render_mode: Literal["rgb_array"] | None = None) -> Any:
    """A `gymnasium.Env`, for a game of one agent. `env` is a game, or its name."""
    _require("gymnasium")
    from popmarl.interop.gymnasium_env import GymnasiumEnv

    return GymnasiumEnv(as_env(env), render_mode)


def to_pettingzoo(
    env: Any, /, *, turns: bool | None = None, render_mode: Literal["rgb_array"] | None = None
) -> Any:
    """An `AECEnv` if the agents take `turns`, and else a `ParallelEnv`. None asks the game."""
    _require("pettingzoo")
    from popmarl.interop.pettingzoo_envs import AtOnce, InTurns

    game = as_env(env)
    if turns is None:
        turns = timing_of(game).takes_turns or game.perfect_information
    return (InTurns if turns else AtOnce)(game, render_mode)


def to_jaxmarl(env: Any, /) -> Any:
    """A JaxMARL `MultiAgentEnv`, which works under `jit` and `vmap`."""
    game = as_env(env)  # before JaxMARL's import starts JAX
    import_jaxmarl("to_jaxmarl")
    from popmarl.interop.jaxmarl_env import JaxMarlEnv

    return JaxMarlEnv(game)


def _require(library: str) -> None:
    if not importlib.util.find_spec(library):
        raise UserError(
            f'This needs {library}. In popmarl\'s folder, run: pip install ".[{library}]"'
        )
