"""Elo ratings, fitted to a whole table at once, so that the order of games can't matter.

The model is that a player rated d points above another scores 1 / (1 + 10^(−d/400)) against it.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.batching import one_by_one
from popmarl.league.payoff import Payoff
from popmarl.tuning import exact

_POINTS = 400 / math.log(10)  # for one unit of log odds
_DRAWN_GAMES = 0.1  # added to every pair that has met, or an unbeaten player would be infinite
_STEPS = 25
_MAX_STEP = 2.0  # in log odds
_DAMPING = 1e-4  # only differences are determined, so the curvature alone has no inverse


@exact("ratings")
def ratings(payoff: Payoff, one_population: bool) -> Array:
    """The most likely ratings, [row + column], with a mean of 0. NaN for those without games.

    With `one_population` the columns are the rows, each game stands in both players' rows, and
    the result is [row].
    """
    wins, games = payoff if one_population else _everyone(payoff)
    added = jnp.minimum(games, _DRAWN_GAMES)
    wins, games = wins + added / 2, games + added
    rated = games.sum(1) > 0

    def newton(_: Array, skill: Array) -> Array:
        lead = skill[:, None] - skill
        surprise = wins * jax.nn.sigmoid(-lead) - wins.T * jax.nn.sigmoid(lead)
        information = games * jax.nn.sigmoid(lead) * jax.nn.sigmoid(-lead)
        own = information.sum(1)
        curvature = jnp.diag(jnp.where(own > 0, (1 + _DAMPING) * own, 1)) - information
        step = one_by_one(jnp.linalg.solve, curvature, surprise.sum(1))
        return skill + jnp.clip(step, -_MAX_STEP, _MAX_STEP)

    skill = jax.lax.fori_loop(0, _STEPS, newton, jnp.zeros(len(games)))
    return jnp.where(rated, _POINTS * (skill - skill.mean(where=rated)), jnp.nan)


def _everyone(payoff: Payoff) -> Payoff:
    """One square table over both teams' players. Team-mates never meet."""

    def joined(first: Array, second: Array) -> Array:
        rows, columns = first.shape
        return jnp.block([[jnp.zeros((rows, rows)), first], [second, jnp.zeros((columns,) * 2)]])

    return Payoff(*map(joined, payoff, payoff.seen_by(1)))
