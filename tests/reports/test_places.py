import jax.numpy as jnp
import numpy as np
import pytest

import popmarl
from popmarl.reports import places
from tests.toys import SMALL_PPO, seen_by


def test_agents_count_while_they_act_and_things_as_an_episode_ends():
    table = {
        "episode": [0, 0, 0, 2],
        "step": [0, 1, 1, 0],
        "team": ["a", "a", "b", "a"],
        "active": [True, True, False, True],
        "x": [1.0, 2, 3, 4],
        "y": [5.0, 6, 7, 8],
        "box_0_x": [9.0, 10, np.nan, 11],
        "box_0_y": [9.0, 12, np.nan, 13],
        "box_1_x": [9.0, np.nan, np.nan, 14],
        "box_1_y": [9.0, np.nan, np.nan, 15],
        "speed_x": [0, 0, 0, 0],
    }
    found = places.visits({name: np.array(column) for name, column in table.items()})
    assert {title: np.array(own).tolist() for title, own in found.items()} == {
        "Where the a go": [[1, 2, 4], [5, 6, 8]],
        "Where each box ends up": [[10, 11, 14], [12, 13, 15]],
    }


class Walk(popmarl.Env):
    """Each action is the walker's next place, and it is paid for standing at 1."""

    teams = (popmarl.Team("walkers", 1, popmarl.Box((1,)), popmarl.Discrete(2)),)

    def reset(self, key):
        return {"x": jnp.ones(1, jnp.int32), "time": jnp.int32(0)}

    def observe(self, state):
        return {"walkers": seen_by(self.teams[0], jnp.ones((1, 1)))}

    def step(self, state, actions, key):
        after = {"x": actions["walkers"], "time": state["time"] + 1}
        return popmarl.Step(after, {"walkers": 1.0 * after["x"]}, after["time"] == 5, jnp.bool(0))

    def table_columns(self, state):
        return {"walkers": {"x": state["x"], "y": 3}}


def test_a_users_game_gets_a_map_of_what_was_learnt_between_early_and_late(tmp_path):
    learner = SMALL_PPO | {"learning_rate": 0.03}
    settings = {"steps": 2000, "league": {"snapshot_every": 1000}, "log": {"test_every": 0}}
    config = popmarl.configure(env=Walk, learner=learner, population=1, **settings)
    (chart,) = places.places(run := popmarl.train(config, tmp_path / "run"))
    shares = {x["after"]: x["share"] for x in chart.sheet if (x["x"], x["y"]) == (1, 3)}
    by_chance = pytest.approx((1 + 4 / 2) / 5, abs=0.1)
    assert shares == {"0 steps": by_chance, f"{run.steps:,} steps": pytest.approx(1, abs=0.03)}
