"""Whole episodes, recorded step by step."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from popmarl.arrays.trees import bytes_of, is_key
from popmarl.core.experience import Observation, PyTree
from popmarl.envs.protocol import Env
from popmarl.matches.scores import make_match
from popmarl.policies.policy import Lineup
from popmarl.runtime.memory import require_host_room
from popmarl.training.match import Move

T = TypeVar("T")


class Episode(NamedTuple):
    """One episode in NumPy arrays. Dictionaries are by team."""

    states: PyTree  # [time + 1], from the first state to the last
    observations: dict[str, Observation]  # [time, agent]
    actions: dict[str, np.ndarray]  # [time, agent]
    rewards: dict[str, np.ndarray]  # [time, agent]


def record(
    env: Env, lineups: Sequence[Lineup], episodes: int, seed: int, greedy: bool | None, cap: int
) -> Iterator[Episode]:
    """Episodes in which the lineups take turns, and within them each team's policies."""
    matches = [make_match(env, lineup, greedy) for lineup in lineups]
    compiled = [(jax.jit(match.start), jax.jit(match.advance)) for match in matches]
    for number in range(episodes):
        turn, which = divmod(number, len(lineups))
        (start, advance), lineup = compiled[which], lineups[which]
        sides = [lineup[team.name] for team in env.teams]
        policies = jax.device_put([side[turn % len(side)].params for side in sides])
        key = jax.random.fold_in(jax.random.key(seed), number)
        game = start(key)
        states = [game.state]
        moves: list[Move] = []
        while not game.over and len(moves) < cap:
            game, move = advance(policies, game, key)
            states.append(game.state)
            moves.append(move)
        yield Episode(_stack(states), *_stack(moves))


def steps_of(episode: Episode) -> int:
    return len(next(iter(episode.actions.values())))


def all_that_fit(episodes: Iterable[T], count: int, what: str, copies: int = 1) -> list[T]:
    """It refuses as soon as `count` won't fit in memory, even if the rest are like the smallest."""
    kept, size, least = [], 0, sys.maxsize
    for episode in episodes:
        kept.append(episode)
        size += (own := bytes_of(episode))
        least = min(least, own)
        needed = copies * (size + least * (count - len(kept)))
        require_host_room(needed, what, "`episodes` or `max_steps`")
    return kept


def _stack(steps: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *x: jnp.stack(x) if is_key(x[0]) else np.stack(x), *steps)
