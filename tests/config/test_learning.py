"""Defaults follow the length of a run, and a value that would keep it from learning is refused."""

import re

import pytest

from popmarl import UserError, configure, train
from popmarl.cli.overrides import parse_overrides
from popmarl.config.learning import require_able_to_learn
from popmarl.config.plan import learners, make_plan
from popmarl.config.registry import LEARNERS
from popmarl.config.sources import presets
from popmarl.learners.dqn import DQN
from popmarl.runner.resume_settings import config_for_resume
from popmarl.storage.folder import Folder
from popmarl.storage.stored_settings import open_config
from tests.toys import Ticker


class Mine(DQN):
    pass


def waits(config, team=None):
    built = learners(config)[team] if team else config.learner.built
    return built.learning_starts, built.target_every, built.epsilon_steps


@pytest.mark.parametrize("learner", ["dqn", Mine])
@pytest.mark.parametrize("preset", [None, "breakout-dqn", "minatar-dqn"])
def test_a_short_run_shortens_the_waits_that_the_user_left_open(preset, learner):
    chosen = {"env": "maxatar/breakout", "learner": learner, "steps": 8000}
    assert waits(configure(preset, **chosen)) == (800, 400, 4000)
    assert waits(configure(preset, **chosen, **{"learner.target_every": 7})) == (800, 7, 4000)


def test_they_do_so_for_each_team_and_follow_the_horizon():
    own = {"second": {"learner": "dqn"}}
    assert waits(configure("matrix", teams=own, steps=2e3), "second") == (200, 100, 1000)
    assert waits(configure("matrix", teams=own, steps=2e3, horizon=4e3), "second")[0] == 400


def test_a_new_run_works_them_out_again_and_a_resumed_one_keeps_them(tmp_path):
    short = configure("minatar-dqn", steps=8000)
    (folder := Folder(tmp_path)).claim(make_plan(short), [])
    for source in (short, folder.config_file):
        assert waits(configure(source, steps=5e6)) == (5000, 1000, 100_000)
    folder.store(make_plan(longer := open_config(folder, False, {"steps": 5e6})))
    folder.unlock()
    assert (
        waits(longer) == waits(config_for_resume(folder, configure("minatar-dqn"))) == waits(short)
    )
    assert waits(configure(folder.config_file)) == (5000, 1000, 100_000)


def test_a_short_league_takes_snapshots_and_archives_its_exploiters():
    def league(rounds):
        settings = configure("matrix", steps=rounds * 1024, league={"matchmaking": "alphastar"})
        matchmaker = settings.league.matchmaking.built
        return settings.league.snapshot_every // 1024, matchmaker.min_rounds, matchmaker.max_rounds

    assert [league(n) for n in (6, 50, 200)] == [(3, 1, 3), (10, 5, 25), (10, 20, 100)]


@pytest.mark.parametrize("steps", [1, 3000])
def test_no_default_keeps_a_run_from_learning(steps):
    for preset in (x for x in presets() if not x.startswith(("mpe", "ov", "sm"))):
        require_able_to_learn(make_plan(configure(preset, steps=steps)))
    for name in LEARNERS.built_in:
        game = {"ddpg": "pendulum", "alphazero": "pgx/tic_tac_toe"}.get(name, "breakout")
        require_able_to_learn(make_plan(configure(env=game, learner=name, steps=steps)))


REFUSED = {
    "learner=dqn learner.learning_starts=9000": "since learning_starts is 9,000",
    "teams.second.learner={name='sac',learning_starts=9000}": "'second' would learn nothing",
    "learner=dqn learner.target_every=9000": "since target_every is 9,000",
    "learner=sac learner.target_rate=0": "its target_rate is 0",
    "learner.learning_rate=[0,0]": "its learning_rate is 0",
    "env=pendulum league.groups=1 learner=ddpg learner.policy_delay=2000": "policy_delay is 2,000",
    "pbt.enabled=true pbt.every=9000": "PBT would never select",
    "league.matchmaking=alphastar league.matchmaking.min_rounds=9": "no exploiter would join",
    "league.matchmaking=twins league.matchmaking.exploiter_share=0.5": "no member is one",
    "league.matchmaking=alphastar pbt.enabled=true": "PBT ranks only main agents",
}


@pytest.mark.parametrize(("line", "said"), REFUSED.items(), ids=list(REFUSED))
def test_a_value_that_prevents_learning_is_refused_before_anything_is_written(line, said, tmp_path):
    config = configure("matrix", steps=8192, **parse_overrides(line.split()))
    with pytest.raises(UserError, match=re.escape(said)):
        train(config, tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_member_that_stands_still_beside_others_and_the_first_leg_of_a_run_are_allowed():
    for line in ("learner.learning_rate=[0,1]", "learner.target_every=9000 horizon=1e4"):
        words = ["learner=dqn", "steps=8192", *line.split()]
        require_able_to_learn(make_plan(configure("matrix", **parse_overrides(words))))


def test_a_run_that_is_shorter_than_the_usual_warm_up_takes_gradient_steps(tmp_path):
    learner = {"name": "dqn", "num_envs": 4, "updates_per_round": 5, "network": {"hidden": []}}
    run = train(configure(env=Ticker, learner=learner, population=1, steps=40), tmp_path)
    assert [row["q_loss"] > 0 for row in run.metrics()] == [True, True]
