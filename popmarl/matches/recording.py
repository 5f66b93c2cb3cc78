"""Whole episodes, recorded step by step."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array

from popmarl.arrays.trees import bytes_of, stack_on_host
from popmarl.core.experience import Observation, PyTree
from popmarl.envs.protocol import Env
from popmarl.matches.scores import compiled_for, make_match, most_steps
from popmarl.policies.policy import Lineup, Policy
from popmarl.runtime.memory import require_host_room
from popmarl.training.match import EpisodeState, Match

T = TypeVar("T")


class Episode(NamedTuple):
    """One episode in NumPy arrays. Dictionaries are by team."""

    states: PyTree  # [time + 1], from the first state to the last
    observations: dict[str, Observation]  # [time, agent]
    actions: dict[str, np.ndarray]  # [time, agent]
    rewards: dict[str, np.ndarray]  # [time, agent]


def players_in(lineups: Sequence[Lineup], episode: int) -> dict[str, Policy]:
    """The lineups take turns, and within them each team's policies."""
    turn, which = divmod(episode, len(lineups))
    return {team: side[turn % len(side)] for team, side in lineups[which].items()}


def record(
    env: Env, lineups: Sequence[Lineup], episodes: int, seed: int, greedy: bool | None, cap: int
) -> Iterator[Episode]:
    """Episodes between the players that `players_in` names."""

    def policies_of(episode: int) -> list[PyTree]:
        players = players_in(lineups, episode)
        return list(jax.device_put([players[team.name].params for team in env.teams]))

    @functools.cache
    def programs(which: int) -> tuple[Callable[..., Any], ...]:
        match, deal = make_match(env, lineups[which], greedy), np.array([seed, 0], np.uint32)
        steps = most_steps(env, (side[0] for side in lineups[which].values()), episodes, cap)
        start = compiled_for(steps, functools.partial(_start, match), deal)
        policies = policies_of(which)
        return start, compiled_for(steps, match.advance, policies, *start(deal))

    for number in range(episodes):
        (start, advance), policies = programs(number % len(lineups)), policies_of(number)
        game, key = start(np.array([seed, number], np.uint32))
        states = [game.state]
        moves: list[PyTree] = []
        while not game.over and len(moves) < cap:
            game, move = advance(policies, game, key)
            states.append(game.state)
            moves.append(move)
        yield Episode(stack_on_host(states), *stack_on_host(moves))


def _start(match: Match, deal: Array) -> tuple[EpisodeState, Array]:
    """From a seed and the episode's number."""
    key = jax.random.fold_in(jax.random.key(deal[0]), deal[1])
    return match.start(key), key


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
