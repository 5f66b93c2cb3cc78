"""`Trainer`: the pure rounds that a `Config` describes."""

import jax
from jax import Array

from popmarl.errors import UserError
from popmarl.runs.assembly import make_rounds
from popmarl.runs.config import Config, require_config
from popmarl.runs.origins import origins
from popmarl.runs.validation import require_key
from popmarl.training.round import Report, State


def first_key(config: Config) -> Array:
    if not isinstance(config.seed, int):
        raise UserError("seed is a list, but a Trainer trains one league. Give init() a key.")
    return jax.random.key(config.seed)


class Trainer:
    """Training as two pure functions, for your own `jit`, `scan` or `vmap`."""

    def __init__(self, config: Config) -> None:
        require_config(config)
        self._config = config
        rounds = make_rounds(config, origins(config))
        self._init, self._round = jax.jit(rounds.init), jax.jit(rounds.round)

    def init(self, key: Array | None = None) -> State:
        """The state before the first round. The key defaults to that of the `seed` setting."""
        require_key(key := first_key(self._config) if key is None else key)
        state: State = self._init(key)
        return state

    def round(self, state: State) -> tuple[State, Report]:
        """Play and learn for one round. `report.metrics[team][name].mean` is [member]."""
        played: tuple[State, Report] = self._round(state)
        return played
