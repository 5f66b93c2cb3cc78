"""Every player of one team against every player of another, in fresh games."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from popmarl.batching import map_batches
from popmarl.envs.protocol import Env
from popmarl.envs.wrapper import wrap_for_training
from popmarl.evaluation.policy import Policy, batches
from popmarl.evaluation.scores import STEP_CAP
from popmarl.experience import PyTree
from popmarl.league.payoff import against
from popmarl.training.acting import Seat
from popmarl.training.match import Match
from popmarl.trees import take


def outcomes(
    env: Env, sides: Sequence[Sequence[Policy]], pair: tuple[int, int], episodes: int, seed: int
) -> np.ndarray:
    """Of the first team of the `pair` against the second: [row, column, episode].

    Any further team is played by its first policy. Every pair plays the same episodes, so that
    equal players get equal results.
    """
    env = wrap_for_training(env)
    keys = jax.random.split(jax.random.key(seed), episodes)
    rows, columns = (sides[side] for side in pair)
    found = np.zeros((len(rows), len(columns), episodes), np.float32)
    seats = [Seat(side[0].team, side[0]._player) for side in sides]
    seated = [side[0].params for side in sides]
    for first, row_places, row_params in batches(rows):
        for second, places, params in batches(columns):
            seats[pair[0]], seats[pair[1]] = first, second
            play = jax.jit(functools.partial(_against_all, Match(env, tuple(seats)), pair))
            for index, row in enumerate(row_places):
                seated[pair[0]] = take(row_params, index)
                found[row, places] = play(seated, (params, np.array(places)), keys)
    return found


def _against_all(
    match: Match, pair: tuple[int, int], seated: list[PyTree], columns: PyTree, keys: Array
) -> Array:
    def meet(column: PyTree) -> Array:
        policies = [column[0] if side == pair[1] else x for side, x in enumerate(seated)]
        return against(match.outcomes(match.play(policies, keys, STEP_CAP)), len(seated), *pair)

    return map_batches(meet, columns, len(keys) * match.seats[0].team.size)
