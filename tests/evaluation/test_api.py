import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import popmarl
from popmarl import UserError, configure, evaluate
from popmarl.matches.scores import score
from popmarl.policies.policy import Policy
from tests.learners.test_mixture import COUNTER
from tests.toys import Duel, Errand, Ticker


def test_random_play_earns_its_known_value():
    result = evaluate(Errand, episodes=5000)
    player = result["teams"]["player"]
    assert player["return_mean"] == pytest.approx(0.5, abs=0.02)
    assert player["episode_std"] == pytest.approx(0.125**0.5, abs=0.01)  # the mean of two coins
    assert result["stats"] == {"episode_length": 4, "illegal": 0}
    assert (result["episodes"], result["capped"]) == (5000, 0)


def test_long_episodes_count_as_much_as_short_ones():
    assert evaluate(Duel, episodes=8000)["stats"]["episode_length"] == pytest.approx(5, abs=0.2)


def test_a_game_without_an_end_stops_at_the_cap():
    result = evaluate(Ticker, env={"endless": True}, episodes=3, max_steps=50)
    assert (result["capped"], result["teams"]["player"]["return_mean"]) == (3, 50)


class OneStep(Duel, popmarl.Env):
    def step(self, *arguments):
        return super().step(*arguments)._replace(terminated=jnp.bool(True))


def constant(**actions):
    return {
        team.name: [Policy(team, COUNTER, jnp.int32(action)) for action in actions[team.name]]
        for team in Duel.teams
    }


def test_each_member_meets_every_opponent_equally_often():
    lineup, settings = constant(left=[0, 3, 6], right=[0, 1, 2]), (6, 0, False, 9)
    teams = score(OneStep(), lineup, None, *settings)["teams"]
    assert teams["left"]["members"] == pytest.approx([-0.1, 0.2, 0.5])
    assert teams["right"]["members"] == pytest.approx([-0.3, -0.2, -0.1])
    assert teams["left"]["member_std"] == pytest.approx(np.std([-0.1, 0.2, 0.5]))

    teams = score(OneStep(), lineup, constant(left=[5], right=[0, 10]), *settings)["teams"]
    assert teams["left"]["members"] == pytest.approx([-0.5, -0.2, 0.1])
    assert teams["right"]["members"] == pytest.approx([-0.5, -0.4, -0.3])


def test_the_seed_and_greed_decide_the_games(duel_run):
    def result(**options):
        return duel_run.evaluate(episodes=30, **options)

    assert result(seed=1) == result(seed=1) != result(seed=2)
    assert result(seed=1, greedy=True) != result(seed=1, greedy=False)


def test_the_best_member_is_the_one_with_the_highest_score(duel_run):
    rows = [row for row in duel_run.members() if row["team"] == "right"]
    assert [row["hyperparameters"]["learning_rate"] for row in rows] == [1e-3, 2e-3, 3e-3]
    best = max(rows, key=lambda row: row["score"])["member"]
    assert duel_run.policy("right") is duel_run.policy("right", best)

    named, given = (
        duel_run.evaluate(policy=who, episodes=9, trust=True)
        for who in (f"{duel_run.path}:right/best", duel_run.policy("right", best))
    )
    assert named == given
    assert list(named["teams"]) == ["right"]


def test_a_policy_acts_in_a_plain_loop_as_it_does_in_a_rollout(tiny_run):
    [episode] = tiny_run.rollout(greedy=True)
    assert episode.states.time.tolist() == [0, 1, 2, 3, 4, 5]
    env, policy = tiny_run.config.env.built, tiny_run.policy("hiders", 0)
    seen = env.observe(jax.tree.map(lambda x: jnp.asarray(x[3]), episode.states))["hiders"]
    actions, _ = policy.act(seen, jax.random.key(0), greedy=True)
    assert np.array_equal(actions, episode.actions["hiders"][3])


def test_training_ends_with_a_gif_of_whole_episodes(tiny_run):
    with Image.open(tiny_run.path / "replay.gif") as gif:
        assert gif.n_frames == 4 * 6


def test_watch_overwrites_no_file_that_it_was_not_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "watch.gif").write_text("mine")
    path = popmarl.watch("hide_and_seek/quadrant", episodes=1, env={"seeking_steps": 1})
    assert (path.name, (tmp_path / "watch.gif").read_text()) == ("watch-2.gif", "mine")


@pytest.mark.parametrize("play", [evaluate, popmarl.rollout, popmarl.watch])
def test_a_class_given_as_env_is_sent_to_load(play):
    with pytest.raises(UserError, match=r"popmarl.load\(path, env=MyClass\), and pass that run"):
        play("runs/mine", env=Duel)


def test_players_that_do_not_fit_are_refused(tiny_run, duel_run):
    for options, message in [
        ({"env": {"boxes": 1}}, "trained on views of shape"),
        ({"policy": duel_run}, "trained on views of shape"),
        ({"policy": f"{tiny_run.path}:hiders/2"}, "a number from 0 to 1"),
        ({"policy": f"{tiny_run.path}:hider"}, "Did you mean 'hiders'"),
        ({"team": "hider"}, "Did you mean 'hiders'"),
    ]:
        with pytest.raises(UserError, match=message):
            tiny_run.evaluate(**options)
    with pytest.raises(UserError, match=r"add policy='.*:hiders/0'"):
        evaluate(f"{tiny_run.path}:hiders/0")
    with pytest.raises(UserError, match="nobody to play against"):
        evaluate(Ticker, against="random")
    with pytest.raises(UserError, match="can't be drawn"):
        popmarl.watch(configure(env=Ticker).env.built)
