"""The matchmaker of a run that names none, under any learner but `magnetic_ppo`."""

import numpy as np
import pytest

from popmarl import configure, train
from popmarl.league.matchmaking import Pfsp
from tests.league.test_matchmaking import LIVE, X, assert_draws, standing
from tests.toys import Duel, Habit
from tests.training.playing import play


def default():
    return configure(env=Duel, learner="ppo").league.matchmaking.built


def test_it_is_plain_self_play_until_a_snapshot_does_as_well_as_the_live_members():
    ahead = np.array([0.5, 0.5, 0.5, 0.95, 0.8, 0.9, 0.85])
    assert_draws(default(), standing(x=ahead), LIVE + 2 * (2 * (1 - ahead)) ** 16 * (1 - LIVE))
    forgetful = np.where(np.arange(7) == 3, 0.1, ahead)
    assert_draws(default(), standing(x=forgetful), LIVE / 3 + (np.arange(7) == 3) + 1e-4 * LIVE)


def test_a_high_power_still_tells_opponents_apart_who_all_lose():
    assert_draws(Pfsp(power=64), standing(x=1 - (1 - X) / 50), (1 - X) ** 64)


def test_one_that_is_named_has_the_defaults_of_its_paper():
    config = configure(configure(env=Duel), league={"matchmaking": "pfsp"})
    assert config.league.matchmaking.built == Pfsp("hard", live_share=0, power=2)


@pytest.mark.promise
def test_every_member_has_the_games_statistics_in_every_round():
    league = {"snapshot_every": 1, "panel_every": 0}
    config = configure(env=Duel, learner=Habit(1, 16, 16), league=league, devices=1)
    for metrics in play(config, 40)[1].metrics.values():
        assert (metrics["switched"].weight >= 1).all()


@pytest.mark.slow
def test_it_circles_far_less_than_plain_self_play_in_rock_paper_scissors(tmp_path):
    def exploitability(name, league):
        """The most that an answer earns against a snapshot, on average over the later ones."""
        config = configure(
            env="games/rock_paper_scissors", learner="ppo", seed=[1, 2, 3], league=league
        )
        runs = train(configure(config, log={"progress": False}), tmp_path / name)
        policies = np.array([run.league()["player_strategies"]["first"][-16:] for run in runs])
        by_seed = (np.roll(policies, 1, -1) - np.roll(policies, -1, -1)).max(-1).mean(-1)
        print(f"\n{name}: {by_seed.mean():.2f} ± {by_seed.std(ddof=1):.2f}")
        return by_seed

    ours = exploitability("default", {})
    assert ours.max() < exploitability("latest", {"matchmaking": "latest"}).min() / 1.5
