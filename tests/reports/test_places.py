import jax.numpy as jnp
import numpy as np

import popmarl
from popmarl.reports import places
from tests.toys import Duel, duel


def test_agents_count_while_they_act_and_things_as_an_episode_ends():
    table = {
        "episode": [0, 0, 0, 1],
        "team": ["a", "b", "a", "a"],
        "active": [True, False, True, True],
        "x": [1.0, 2, 3, 4],
        "y": [5.0, 6, 7, 8],
        "box_0_x": [9.0, 9, 10, 11],
        "box_0_y": [9.0, 9, 12, 13],
        "box_1_x": [9.0, 9, np.nan, 14],
        "box_1_y": [9.0, 9, np.nan, 15],
        "speed_x": [0, 0, 0, 0],
    }
    found = places.visits({name: np.array(column) for name, column in table.items()})
    assert {title: np.array(own).tolist() for title, own in found.items()} == {
        "Where the a go": [[1, 3, 4], [5, 7, 8]],
        "Where each box ends up": [[10, 11, 14], [12, 13, 15]],
    }


class Placed(Duel):
    def table_columns(self, state):
        return {"left": {"x": jnp.int32(3), "y": jnp.int32(1)}, "right": {"x": 0, "y": 2}}


def test_a_users_game_gets_a_map_of_each_team_early_and_late(tmp_path):
    run = popmarl.train(duel(env=Placed, steps=400), tmp_path / "run")
    for chart, place in zip(places.places(run), ((3, 1), (0, 2)), strict=True):
        visited = [(x["x"], x["y"], x["share"]) for x in chart.sheet if x["share"]]
        assert (visited, len(chart.sheet)) == ([(*place, 1)] * 2, 2 * 4 * 2)
