"""Whole episodes between fixed policies. Nothing is reset, so short episodes get no extra say."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl import loops
from popmarl.envs.protocol import Env
from popmarl.envs.timing import timing_of
from popmarl.experience import Observation, PyTree
from popmarl.spaces import random_action
from popmarl.training.acting import Seat
from popmarl.trees import select
from popmarl.x64 import is_64_bit


class EpisodeState(NamedTuple):
    """One episode, which stands still once it is over."""

    state: PyTree
    memory: dict[str, PyTree]  # by team
    returns: dict[str, Array]  # by team, averaged over its agents
    length: Array
    over: Array


class Move(NamedTuple):
    """One step, by team: [agent]."""

    observations: dict[str, Observation]
    actions: dict[str, Array]
    rewards: dict[str, Array]


@dataclass(frozen=True, eq=False)
class Match:
    """A player on each of the environment's teams. Policies come in the order of the seats."""

    env: Env  # as `wrap_for_training` gives it
    seats: Sequence[Seat]
    x64: bool = field(default_factory=is_64_bit)  # for a league, which is itself in 32 bits

    def start(self, key: Array) -> EpisodeState:
        """The level follows from `key`."""
        memory = {seat.team.name: seat.blank_memory() for seat in self.seats}
        returns = {name: jnp.float32(0) for name in memory}
        state = self.env.reset(jax.random.fold_in(key, 0))
        return EpisodeState(state, memory, returns, jnp.int32(0), jnp.bool(False))

    def advance(
        self,
        policies: Sequence[PyTree],
        game: EpisodeState,
        key: Array,
        at_random: Array | None = None,
    ) -> tuple[EpisodeState, Move]:
        """One step. `key` is the episode's, the same at every step.

        The teams that are marked `at_random`, [team], ignore their policies.
        """
        key = jax.random.fold_in(key, game.length + 1)
        env_key, *keys = jax.random.split(key, 1 + max(len(self.seats), 2))
        seen = self.env.observe(game.state)
        actions, memory = {}, {}
        for side, (seat, policy) in enumerate(zip(self.seats, policies, strict=True)):
            name, shown = seat.team.name, seat.shown(game.state, seen)
            actions[name], memory[name], _ = seat.act(policy, game.memory[name], shown, keys[side])
            if at_random is not None:
                guess = random_action(seat.team.actions, shown, keys[side])
                actions[name] = select(at_random[side], guess, actions[name])
        step = self.env.step(game.state, actions, env_key)
        returns = {
            name: so_far + step.rewards[name].mean() for name, so_far in game.returns.items()
        }
        after = EpisodeState(
            step.state, memory, returns, game.length + 1, step.terminated | step.truncated
        )
        return select(game.over, game, after), Move(seen, actions, step.rewards)

    def play(
        self,
        policies: Sequence[PyTree],
        keys: Array,
        cap: int,
        at_random: Array | None = None,
        levels: Array | None = None,
    ) -> EpisodeState:
        """The last positions of one episode per key, of at most `cap` steps.

        With keys for the `levels`, the others decide only the luck in play.
        """

        def goes_on(games: EpisodeState) -> Array:
            return ~games.over & (games.length < cap)

        def step(games: EpisodeState) -> EpisodeState:
            return jax.vmap(self.advance, (None, 0, 0, None))(policies, games, keys, at_random)[0]

        games = jax.vmap(self.start)(keys if levels is None else levels)
        if steps := timing_of(self.env).exact_steps:
            return loops.repeat(step, games, min(steps, cap))
        return loops.while_any(goes_on, step, games)

    def outcomes(self, games: EpisodeState) -> Array:
        """As `envs/outcomes.py` describes them. A game that was stopped at the cap is a tie."""
        outcomes: Array = jax.vmap(self.env.outcome)(games.state)
        return select(games.over, outcomes, jnp.full_like(outcomes, 0.5))
