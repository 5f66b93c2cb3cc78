"""The logged Elo, through the league's own code, in a game whose true ratings are known."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from popmarl.league.alphastar import AlphaStar
from popmarl.league.drawing import add_to_row
from popmarl.league.league import League
from popmarl.league.matchmaking import Latest, Nash, Pfsp
from popmarl.league.pairings import Results
from popmarl.league.table import Payoff
from popmarl.training.league_evaluation import EvaluationSettings, LeagueEvaluation
from tests.league.rounds import close, draw, start

GAMES, PANELS, SPAN = 64, 20, 2000
LEAGUE = League(Latest(), 2, snapshots=16, snapshot_rounds=10, groups=4, decay=0.9)


def chance(first, second):
    return 1 / (1 + 10 ** ((second - first) / 400))


def logged(league, strength, panel_rounds, seeds, chance=chance):
    """Elo, and the truth: [seed, panel, side, member]. A policy is a number, its `strength`."""

    class RolloutNoise(LeagueEvaluation):
        def _play_all(self, state, lists, key):
            def play(pairs):
                first, second = (
                    league.archive(state, side).policies[pairs.slots[:, side]] for side in (0, 1)
                )
                luck = jax.vmap(
                    lambda deal: jax.random.uniform(jax.random.fold_in(key, deal), GAMES)
                )
                won = luck(pairs.deal) < chance(first, second)[:, None]
                return Results(won.mean(-1), jnp.zeros((len(won), 2)))

            return {name: play(pairs) for name, pairs in lists.items()}

    evaluator, rounds = (
        RolloutNoise(None, league, EvaluationSettings(GAMES, 1, (panel_rounds,)), None),
        PANELS * panel_rounds,
    )

    def policies(now):
        return jnp.stack(
            [
                strength(now / rounds, side, jnp.arange(league.population))
                for side in range(league.sides)
            ]
        )

    def train(state, side, now, key):
        """Every member's results against the opponents that the matchmaker draws."""

        def one(member, own):
            memory = league.matchmaker.init(league.slots)
            met, _ = draw(league, state, side, member, memory, now, jax.random.fold_in(key, member))
            won = 1 - chance(met.policy, own) if side else chance(own, met.policy)
            results, seat = Payoff(GAMES * won, jnp.full_like(won, GAMES)), league.seats(side)[0]
            blank = Payoff.empty(league.columns)
            return add_to_row(blank, state.pools[seat.pool], seat.sources[0], met, results)

        return jax.vmap(one)(jnp.arange(league.population), policies(now)[side])

    def round_(state, turn):
        now, key = turn
        results = [train(state, side, now - 1, key) for side in range(league.sides)]
        state, _ = close(league, state, policies(now), results, now, key)
        state, standings = evaluator.play(state, now, key)
        return state, (standings.elo, policies(now) - policies(0)[0, 0])

    def run(seed):
        turns = (jnp.arange(1, rounds + 1), jax.random.split(jax.random.key(seed), rounds))
        return jax.lax.scan(round_, start(league, policies(0)), turns)[1]

    found = jax.jit(lambda seeds: jax.lax.map(run, seeds))(jnp.arange(seeds))
    return [np.asarray(x)[:, panel_rounds - 1 :: panel_rounds] for x in found]


def steady(done, side, member):
    return SPAN * done - 30.0 * member


def fast_at_first(done, side, member):
    return steady(1 - jnp.exp(-6 * done), side, member)


def slow(*values, name):
    return pytest.param(*values, id=name, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("changes", "strength", "panel_rounds"),
    [
        pytest.param({"snapshots": 8}, steady, 20, id="latest"),
        slow({"matchmaker": Pfsp()}, fast_at_first, 30, name="pfsp"),
        slow({"matchmaker": AlphaStar(), "population": 3}, steady, 30, name="alphastar"),
        slow({"matchmaker": Nash(), "snapshots": 6}, steady, 80, name="nash, all new at a panel"),
        slow({"symmetric": True}, steady, 300, name="symmetric and long"),
    ],
)
def test_the_logged_elo_follows_a_ladder_of_2000_points(changes, strength, panel_rounds):
    found, true = logged(replace(LEAGUE, **changes), strength, panel_rounds, seeds=4)
    assert true[:, -1].max() > 0.99 * SPAN
    # Under pfsp, a seed's worst error is 125 ± 35, and one seed in 24 has over 200.
    worst = np.abs(found - true).max((1, 2, 3))
    assert worst.mean() < 0.08 * SPAN
    assert np.sort(worst)[-2] < 0.1 * SPAN
    assert worst.max() < 0.125 * SPAN


@pytest.mark.promise
def test_the_logged_elo_does_not_climb_round_a_cycle():
    def cyclic(first, second):
        return 0.5 + 0.45 * jnp.sin(first - second)

    found, _ = logged(LEAGUE, lambda done, _, member: 30 * done + 0.0 * member, 30, 4, cyclic)
    assert np.abs(found[:, PANELS // 2 :].mean((1, 2, 3))).max() < 200


@pytest.mark.promise
def test_a_team_that_wins_every_game_has_a_finite_lead_that_does_not_creep_up():
    found, _ = logged(LEAGUE, lambda _, side, member: 5000.0 * side + 0 * member, 30, 1)
    lead = (found[0, :, 1] - found[0, :, 0]).mean(-1)
    assert 1000 < lead.min() <= lead.max() < 1.1 * lead.min()
