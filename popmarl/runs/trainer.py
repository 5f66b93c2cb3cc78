"""`Trainer`: the pure rounds that a `Config` describes."""

import jax
from jax import Array

from popmarl.errors import UserError
from popmarl.league.league import League
from popmarl.runs import devices
from popmarl.runs.config import Config, learners, require_config, rounds_in
from popmarl.training.placement import Placement
from popmarl.training.round import Report, Rounds, State


def make_rounds(config: Config, device_setting: int | str) -> Rounds:
    env, settings, league = config.env.built, config.league, None
    if len(env.teams) == 2:
        league = League(
            matchmaker=settings.matchmaking.built,
            population=config.population,
            snapshots=settings.snapshots,
            snapshot_rounds=rounds_in(config, settings.snapshot_every),
            groups=settings.groups or 1,
            decay=settings.decay,
        )
    placement = Placement(config.population, devices.choose(device_setting, config.population))
    return Rounds(
        env, list(learners(config).values()), league, placement, config.horizon or config.steps
    )


def first_key(config: Config) -> Array:
    if not isinstance(config.seed, int):
        raise UserError("seed is a list, but a Trainer trains one league. Give init() a key.")
    return jax.random.key(config.seed)


class Trainer:
    """Training as two pure functions, for your own `jit`, `scan` or `vmap`."""

    def __init__(self, config: Config) -> None:
        require_config(config)
        self._config = config
        rounds = make_rounds(config, config.devices)
        self._init, self._round = jax.jit(rounds.init), jax.jit(rounds.round)

    def init(self, key: Array | None = None) -> State:
        """The state before the first round. The key defaults to that of the `seed` setting."""
        state: State = self._init(first_key(self._config) if key is None else key)
        return state

    def round(self, state: State) -> tuple[State, Report]:
        """Play and learn for one round. `report.metrics[team][name].mean` is [member]."""
        played: tuple[State, Report] = self._round(state)
        return played
