"""Alike teams share one piece of the program, and each still plays its own seat."""

from dataclasses import dataclass, replace
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest

from popmarl import Box, Discrete, Step, Team, Timing, configure
from popmarl.arrays.trees import take
from popmarl.config.assembly import make_rounds
from popmarl.config.plan import make_plan
from popmarl.envs.timing import timing_of
from tests.toys import Habit, seen_by
from tests.training.playing import lowered, play

NAMES = "abcdefgh"


@dataclass(frozen=True)
class Handicaps:
    """One step. A team earns its action and 20 for each team before it. Its script plays 3 each."""

    sizes: tuple[int, ...] = (1, 2, 1, 1)

    @property
    def teams(self):
        return tuple(
            Team(x, n, Box((1,)), Discrete(100)) for x, n in zip(NAMES, self.sizes, strict=False)
        )

    def reset(self, key):
        return jnp.zeros(len(self.sizes))

    def observe(self, state):
        return {team.name: seen_by(team, 1.0) for team in self.teams}

    def step(self, state, actions, key):
        paid = {x.name: actions[x.name] + 20.0 * n for n, x in enumerate(self.teams)}
        return Step(jnp.stack([x[0] for x in paid.values()]), paid, jnp.bool(True), jnp.bool(False))

    def outcome(self, state):
        return {x.name: state[n] / 250 for n, x in enumerate(self.teams)}

    def scripted(self, state, key):
        return {x.name: jnp.full(x.size, 3 * n) for n, x in enumerate(self.teams)}


@pytest.mark.parametrize(
    ("settings", "stacks"),
    [
        ({}, ((0, 2, 3), (1,))),
        ({"teams": {"c": {"learner": {"clip": 0.1}}}}, ((0, 3), (1,), (2,))),
        ({"teams": {"a": {"learner": {"network": {"hidden": [5]}}}}}, ((0,), (1,), (2, 3))),
        ({"teams": {"a": {"frozen": True}, "d": {"frozen": True}}}, ((0, 3), (1,), (2,))),
        ({"teams": {x: {"frozen": True, "init_from": "scripted"} for x in "ad"}}, None),
        ({"learner": Habit}, None),
    ],
)
def test_teams_are_alike_if_only_their_names_differ(settings, stacks):
    found = make_plan(configure(env=Handicaps, **settings)).league.stacks
    assert found == (stacks or ((0,), (1,), (2,), (3,)))


@pytest.mark.parametrize("tuning", ["cpu", pytest.param("gpu", marks=pytest.mark.promise)])
def test_every_side_of_a_stack_gets_its_own_rewards_results_scripts_and_panel(tuning):
    league = {"matchmaking": "latest", "fixed": ["scripted"], "snapshots": 2, "panel_every": 1}
    league["evaluation_games"] = 2
    config = configure(env=Handicaps, learner=Habit, league=league, devices=1, tuning=tuning)
    with mock.patch("popmarl.config.plan._stacks", return_value=((0, 2, 3), (1,))):
        league, (state, reports) = make_plan(config).league, play(config, 2)

    earned = np.array([state.members[x].learner.action + 20 * n for n, x in enumerate("abcd")])
    for side, name in enumerate("abcd"):
        metrics, rivals = reports.metrics[name], [x for x in range(4) if x != side]
        np.testing.assert_allclose(metrics["episode_return"].mean[-1], earned[side])
        np.testing.assert_allclose(reports.standings.score[-1, side], earned[side])
        expected = 0.5 + (earned[side] - 23 * np.mean(rivals)) / 500
        np.testing.assert_allclose(metrics["win_rate_against_scripted"].mean[-1], expected, 1e-5)
        for rival in rivals:
            expected = 0.5 + (earned[side, :, None] - earned[rival]) / 500
            np.testing.assert_allclose(
                take(league.table(state.league, side, rival), (slice(2),) * 2).mean, expected, 1e-5
            )


@pytest.mark.parametrize("game", ["hide_and_seek/quadrant", "pgx/tic_tac_toe"])
def test_stacked_and_symmetric_games_keep_their_promises_but_for_who_waits(game):
    plan = make_plan(configure(env=game, devices=1))
    (population,) = make_rounds(plan).populations
    rollout = population.rollout.shifted((0, 1), 1)
    assert rollout.timing == replace(timing_of(plan.env), waits={}) != Timing()


@pytest.mark.promise
def test_the_program_of_eight_alike_teams_is_under_twice_that_of_two():
    def operations(teams):
        config = configure(
            env=Handicaps((1,) * teams), learner="ppo", devices=1, pbt={"enabled": True}
        )
        return lowered(config).as_text().count("stablehlo.")

    assert operations(8) < 2 * operations(2)
