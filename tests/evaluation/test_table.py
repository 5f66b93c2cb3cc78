from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import popmarl
from popmarl.evaluation import api
from tests.interop.test_other_trainers import Tally


class Described(Tally):
    def table_columns(self, time):
        return {"guests": {"clock": time, "chair": jnp.array([5, 7])}}


def test_a_row_is_an_agents_step_and_teams_may_differ_in_their_columns(monkeypatch):
    def two_guests(lineup):
        return lineup | {"guests": [replace(lineup["guests"][0], name=x) for x in "ab"]}

    monkeypatch.setattr(api, "standing", two_guests)
    table = pd.DataFrame(popmarl.rollout(Described, episodes=2, table=True))
    ours = ["episode", "step", "team", "player", "agent", "active", "action_0"]
    assert (list(table)[:7], len(table)) == (ours, 2 * 3 * 3)
    assert table.team[:4].tolist() == ["host", "guests", "guests", "host"]
    assert table.player.tolist() == ["random", "a", "a"] * 3 + ["random", "b", "b"] * 3
    assert table.active[:9].tolist() == [1, 0, 0, 1, 1, 1, 1, 1, 0]
    host, guests = (table[table.team == x] for x in ("host", "guests"))
    assert host[["action_1", "clock"]].isna().all(axis=None)
    assert (guests.reward == 10 * guests.action_0 + guests.action_1).all()
    assert (guests.clock == guests.step).all()
    assert (guests.chair == 5 + 2 * guests.agent).all()
    second = popmarl.rollout(Described, episodes=2)[1]
    assert host.reward[host.episode == 1].tolist() == second.rewards["host"].ravel().tolist()


def test_polars_takes_the_table_as_it_is():
    table = pl.DataFrame(popmarl.rollout(Described, episodes=2, table=True))
    assert table.filter(team="guests")["chair"].sum() == 2 * 3 * (5 + 7)


def test_a_partners_rows_describe_the_seat_that_it_took():
    options = {"team": "guests", "partner": "random", "episodes": 8}
    table = pd.DataFrame(popmarl.rollout(Described, table=True, **options))
    last = table[(table.step == 2) & (table.team == "partners")]
    assert set(zip(last.chair, last.active, strict=True)) == {(5, True), (7, False)}


def test_a_column_may_not_replace_one_of_ours():
    class Clashing(Tally):
        def table_columns(self, time):
            return {"host": {"reward": time}}

    with pytest.raises(popmarl.UserError, match="column 'reward'"):
        popmarl.rollout(Clashing, table=True)


@pytest.mark.promise
@pytest.mark.parametrize("game", ["courtyard", "physics"])
def test_in_hide_and_seek_who_is_seen_explains_the_reward(game):
    env = {"preparation_steps": 0, "seeking_steps": 30, "seekers": 1}
    table = pd.DataFrame(popmarl.rollout(f"hide_and_seek/{game}", episodes=4, env=env, table=True))
    hiders, seekers = (x.groupby(["episode", "step"]) for _, x in table.groupby("team"))
    seen, paid = (x.to_numpy().reshape(4, 30) for x in (hiders.is_seen.any(), hiders.reward.mean()))
    np.testing.assert_array_equal(paid[:, :-1], 1 - 2 * seen[:, 1:])
    assert 0 < seen.mean() < 1
    assert (seekers.sees.any() == hiders.is_seen.any()).all()
    assert (table.query("step == 0")[["box_0_x", "box_1_y"]] < 3).all(axis=None)
    assert set(table.box_2_lock) | set(table.ramp_0_lock) == {-1, 0, 1}
