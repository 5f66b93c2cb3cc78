"""Which games get the learner and the league that need no tuning."""

import pytest

from popmarl import configure
from popmarl.config.plan import make_plan
from popmarl.league.twins import Twins
from tests.toys import Duel, Ticker, Tug

NEW, OLD = ("magnetic_ppo", "twins", 4), ("ppo", "pfsp", 2)
FROZEN = {"right": {"init_from": "random", "frozen": True}}


def chosen(config):
    return config.learner.name, config.league.matchmaking.name, config.population


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"env": Duel}, NEW),
        ({"env": Tug, "learner": {"memory": 8}}, NEW),
        ({"env": "openspiel/kuhn_poker"}, NEW),
        ({"env": "games/leduc_poker"}, NEW),
        ({"env": "openspiel/tiny_hanabi"}, OLD),
        ({"env": Ticker}, OLD),
        ({"env": "hide_and_seek"}, OLD),
        ({"env": Duel, "learner": "ppo"}, OLD),
        ({"env": Duel, "teams": FROZEN}, OLD),
        ({"env": "hide_and_seek", "learner": "magnetic_ppo"}, NEW),
        ({"env": Duel, "league.matchmaking": "nash"}, ("magnetic_ppo", "nash", 2)),
        ({"env": Duel, "league.matchmaking.power": 4}, ("magnetic_ppo", "pfsp", 2)),
        ({"env": Duel, "league.matchmaking.exploiter_rounds": 2}, NEW),
        ({"env": Duel, "teams.left.learner": "dqn"}, OLD),
    ],
)
def test_a_competitive_game_gets_them_unless_it_is_tuned_or_others_are_named(settings, expected):
    assert chosen(configure(**settings)) == expected


def test_a_preset_keeps_its_own():
    assert chosen(configure("matrix"))[:2] == ("ppo", "nash")


def test_a_program_that_sets_ppos_options_without_naming_it_keeps_working():
    options = {"clip": 0.1, "entropy_weight": 0.05, "epochs": 3, "learning_rate": [1e-3, 1e-4]}
    config = configure(env=Duel, learner=options)
    assert config.population == 2
    assert {name: config.learner.options[name] for name in options} == options


def test_in_a_tuned_game_it_starts_from_what_suits_ppo():
    plain, magnetic = (configure(env="hide_and_seek", learner=x) for x in ("ppo", "magnetic_ppo"))
    assert magnetic.learner.built.network == plain.learner.built.network
    assert magnetic.learner.built.rollout_length == plain.learner.built.rollout_length != 16


def exploiters(config):
    return [number for number, is_main in enumerate(make_plan(config).ranked) if not is_main]


def test_one_member_in_eight_is_an_exploiter_also_in_a_larger_copy_of_a_stored_run(tmp_path):
    (tmp_path / "config.toml").write_text(configure(env=Duel).to_toml())
    assert exploiters(configure(tmp_path / "config.toml", env=Duel)) == [3]
    assert exploiters(configure(tmp_path / "config.toml", env=Duel, population=16)) == [3, 11]


class Mine(Twins):
    pass


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "games/matrix"},
        {"env": "games/matrix", "league.matchmaking": Mine},
        {"env": Duel, "learner.clip": [0.1, 0.2, 0.3, 0.4]},
        {"env": Duel, "teams.left.learner.clip": {"grid": [0.1, 0.2]}},
    ],
)
def test_a_solved_game_and_a_sweep_have_no_exploiters(settings):
    config = configure(**settings)
    assert (config.population, exploiters(config)) == (4, [])


def test_a_changed_copy_chooses_anew():
    config = configure(env=Duel, learner={"clip": 0.1})
    assert chosen(configure(config, learner="ppo")) == OLD
    assert chosen(configure(config, env=Ticker)) == OLD
    assert configure(config, learner={"clip": [0.1, 0.2]}).population == 2
    assert configure(config) == config


def test_naming_the_defaults_keeps_the_options_that_a_file_has_set(tmp_path):
    (tmp_path / "a.toml").write_text("learner.clip = 0.1\nleague.matchmaking.exploiter_rounds = 7")
    named = {"learner": "magnetic_ppo", "league.matchmaking": "twins"}
    config = configure(tmp_path / "a.toml", env=Duel, **named)
    assert (config.learner.built.clip, config.league.matchmaking.built.exploiter_rounds) == (0.1, 7)


def test_no_main_members_snapshot_need_be_evicted():
    config = configure(env=Duel)
    assert 24 <= 3 * ((config.steps + 4096) // config.league.snapshot_every) <= 32 - 1 - 4


def test_the_stored_settings_give_the_same_run(tmp_path):
    config = configure(env="openspiel/kuhn_poker(players=3)", steps=409_600)
    (tmp_path / "config.toml").write_text(config.to_toml())
    assert configure(tmp_path / "config.toml") == config
    assert config.league.matchmaking.built.exploiter_rounds == 23
