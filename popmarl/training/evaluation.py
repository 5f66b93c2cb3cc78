"""Whole episodes between fixed policies. Nothing is reset, so short episodes get no extra say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.batching import select
from popmarl.envs.protocol import Env
from popmarl.experience import Observation, Tree
from popmarl.training.acting import Seat


class Game(NamedTuple):
    """One episode, which stands still once it is over."""

    state: Tree
    memory: dict[str, Tree]  # by team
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

    env: Env
    seats: Sequence[Seat]

    def start(self, key: Array) -> Game:
        memory = {seat.team.name: seat.blank_memory() for seat in self.seats}
        returns = {name: jnp.float32(0) for name in memory}
        state = self.env.reset(jax.random.fold_in(key, 0))
        return Game(state, memory, returns, jnp.int32(0), jnp.bool(False))

    def advance(self, policies: Sequence[Tree], game: Game, key: Array) -> tuple[Game, Move]:
        """One step. `key` is the episode's, the same at every step."""
        env_key, *keys = jax.random.split(jax.random.fold_in(key, game.length + 1), 3)
        seen, actions, memory = self.env.observe(game.state), {}, {}
        for seat, policy, seat_key in zip(self.seats, policies, keys, strict=False):
            name, shown = seat.team.name, seat.shown(game.state, seen)
            actions[name], memory[name], _ = seat.act(policy, game.memory[name], shown, seat_key)
        step = self.env.step(game.state, actions, env_key)
        returns = {
            name: so_far + step.rewards[name].mean() for name, so_far in game.returns.items()
        }
        after = Game(step.state, memory, returns, game.length + 1, step.terminated | step.truncated)
        return select(game.over, game, after), Move(seen, actions, step.rewards)

    def play(
        self, policies: Sequence[Tree], keys: Array, cap: int
    ) -> tuple[Game, dict[str, Array]]:
        """One episode per key, of at most `cap` steps: the last positions and their statistics."""

        def unfinished(games: Game) -> Array:
            return (~games.over & (games.length < cap)).any()

        def step(games: Game) -> Game:
            return jax.vmap(self.advance, (None, 0, 0))(policies, games, keys)[0]

        games = jax.lax.while_loop(unfinished, step, jax.vmap(self.start)(keys))
        return games, jax.vmap(self.env.statistics)(games.state)
