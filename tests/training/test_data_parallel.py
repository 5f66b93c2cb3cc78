"""`devices_per_member`: a member on several devices learns just what it does on one."""

import functools
import math
import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from popmarl import Choice, UserError, configure, load, train
from popmarl.learners.ppo import PPO
from popmarl.runtime import devices
from popmarl.storage.rows import figures
from tests.toys import SMALL_PPO, Counter, Duel, Errand, Pick, Relay, Tug, duel
from tests.training.playing import play, play_seeds
from tests.training.test_devices import COLLECTIVE, races, shapes_in

NETWORK = {"network": {"hidden": [13]}}
REPLAY = 94  # which wraps round within three rounds
OFF_POLICY = NETWORK | {"num_envs": 8, "updates_per_round": 5, "replay": REPLAY, "batch_size": 6}
OFF_POLICY |= {"learning_starts": 16}
REMEMBERING = {"memory": 3, "normalise_views": True}
EVERYTHING = REMEMBERING | {"normalise_rewards": True, "epochs": 2}
LEAGUE = {"groups": 2, "evaluation_games": 4, "evaluation_steps": 10}


def assert_agree(one, other):
    """A diagnostic is counted once for each device, so averages are compared, and not sums."""

    def comparable(state, reports):
        with np.errstate(invalid="ignore"):
            means = {t: {n: x.mean for n, x in own.items()} for t, own in reports.metrics.items()}
        return jax.tree.map(raw, (state, reports._replace(metrics=means)))

    def raw(x):
        return jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x

    close = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)
    jax.tree.map(close, comparable(*one), comparable(*other))


def split_and_whole(config, each=2):
    [split], program = play_seeds(configure(config, devices_per_member=each), 3)
    assert races(program.as_text()) == []
    assert_agree(split, play(configure(config, devices=1), 3))
    return split[0], program


@pytest.mark.promise
@pytest.mark.parametrize(
    "settings",
    [
        {"env": "classic/cartpole", "learner": SMALL_PPO | EVERYTHING},
        ({"env": "classic/pendulum", "learner": SMALL_PPO, "tuning": "gpu"}),
        ({"env": Pick, "learner": SMALL_PPO}),
        ({"env": Errand, "learner": SMALL_PPO | {"name": "pqn", "minibatches": 5}}),
        ({"env": Relay, "learner": SMALL_PPO | REMEMBERING | {"name": "qmix"}}),
        ({"env": Relay, "learner": SMALL_PPO | {"name": "mappo", "critic_memory": 3}}),
        ({"env": Errand, "learner": NETWORK | {"name": "actor_critic", "updates_per_round": 5}}),
        ({"env": Errand, "learner": SMALL_PPO | {"name": "mmd", "minibatches": 2}}),
        ({"env": Errand, "learner": OFF_POLICY | {"name": "sac"}}),
        ({"env": "classic/pendulum", "learner": OFF_POLICY | {"name": "sac"}, "tuning": "gpu"}),
        (
            {
                "env": "classic/pendulum",
                "learner": OFF_POLICY | {"name": "ddpg", "policy_delay": 2, "target_noise": 0.2},
            }
        ),
    ],
    ids=[
        "ppo",
        "continuous",
        "many actions",
        "pqn",
        "qmix",
        "mappo",
        "actor_critic",
        "mmd",
        "discrete sac",
        "sac",
        "td3",
    ],
)
def test_three_rounds_agree_on_one_device_and_on_two(settings):
    split_and_whole(configure(**settings, population=1))


@pytest.mark.promise
def test_the_replay_is_the_same_though_each_device_holds_half_of_its_views():
    learner = OFF_POLICY | {"name": "dqn", "n_step": 3}
    state, program = split_and_whole(
        configure(env="classic/cartpole", learner=learner, population=1)
    )
    assert state.members["player"].learner.replay.size == REPLAY
    shapes = shapes_in(program.as_text())
    assert any(shape[-2:] == (REPLAY // 2, 4) for shape in shapes)
    assert not any(shape[-2:] == (REPLAY, 4) for shape in shapes)


@pytest.mark.slow
@pytest.mark.parametrize("tuning", ["cpu", "gpu"])
def test_so_they_do_in_a_league_with_pbt_whose_members_are_spread_and_padded(tuning):
    rates = {"learning_rate": {"log_uniform": [1e-3, 1e-2]}}
    config = duel(
        population=3,
        devices=4,
        tuning=tuning,
        learner=rates | {"memory": 3},
        teams={"right": {"learner": OFF_POLICY | rates | {"name": "dqn", "replay": 200}}},
        league=LEAGUE | {"fixed": ["random"]},
        pbt={"enabled": True, "every": 80},
    )
    split_and_whole(config)


@pytest.mark.slow
@pytest.mark.parametrize("tuning", ["cpu", "gpu"])
def test_so_they_do_under_the_competitive_defaults_with_memory_and_continuous_actions(tuning):
    learner = SMALL_PPO | {"name": "magnetic_ppo", "memory": 3}
    league = {"matchmaking": {"exploiter_rounds": 2}, "snapshots": 4, "panel_every": 80}
    split_and_whole(configure(env=Tug, learner=learner, league=league, devices=4, tuning=tuning))


@pytest.mark.slow
def test_so_they_do_for_twin_teams_and_a_script_on_four_devices_each():
    env = {"size": 5, "preparation_steps": 2, "seeking_steps": 3}
    league = LEAGUE | {"fixed": ["scripted"], "panel_every": 80}
    learner = SMALL_PPO | {"optimizer": "muon"}
    split_and_whole(configure("hide-and-seek", env=env, learner=learner, league=league), 4)


@dataclass(frozen=True)
class Gambler(Counter):
    """Knows nothing of devices. It draws its actions, and keeps all that an update was given."""

    experience_fields = ()

    def init(self, team, key):
        return jnp.zeros((2, self.rollout_length, self.num_envs, team.size))

    def act(self, team, policy, memory, observation, key, greedy):
        return Choice(jax.random.randint(key, observation.active.shape, 0, 101), memory)

    def update(self, team, state, trajectory, hyper, clock, key):
        return jnp.stack([trajectory.action, trajectory.reward]), {}


def test_a_users_learner_gets_the_whole_trajectory_and_no_game_repeats_another():
    config = configure(env=Pick, learner=Gambler, population=1, devices_per_member=3)
    state, reports = play(config, 1)
    ((actions, rewards),) = state.members["player"].learner
    assert np.array_equal(actions, rewards)  # as `Pick` pays
    assert len(np.unique(actions, axis=1)[0]) == 12
    assert reports.metrics["player"]["episode_return"].mean == pytest.approx(actions.mean())


@dataclass(frozen=True)
class Greedier(PPO):
    """A subclass, whose own update knows nothing of devices."""

    def update(self, team, state, trajectory, hyper, clock, key):
        return state, {"games": jnp.float32(trajectory.reward.shape[1])}


@pytest.mark.slow
def test_so_does_a_subclass_of_a_built_in_learner():
    config = configure(env=Pick, learner=Greedier(8, 1), population=1, devices_per_member=2)
    assert play(config, 1)[1].metrics["player"]["games"].mean == 8


@pytest.mark.slow
def test_only_gradients_and_a_few_sums_cross_between_ppos_devices():
    config = configure(env="classic/cartpole", learner=SMALL_PPO, population=1)
    [(state, _)], program = play_seeds(configure(config, devices_per_member=2), 1)
    weights = sum(x.size for x in jax.tree.leaves(state.members["player"].learner.weights.params))
    # The league's own gathers are among the one member, and so move nothing.
    crossing = [
        shapes_in(found[0])
        for found in re.findall(COLLECTIVE, program.as_text())
        if found[1] != "all-gather"
    ]
    assert weights < sum(math.prod(shape) for own in crossing for shape in own) < weights + 40


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner",
    [
        OFF_POLICY | {"name": "dqn", "n_step": 2, "batch_size": 4, "replay": 96},
        NETWORK | {"name": "actor_critic", "updates_per_round": 5},
    ],
    ids=["dqn", "actor_critic"],
)
def test_a_run_resumes_under_another_split(learner, tmp_path):
    config = configure(env=Errand, learner=learner, population=3, steps=120, log={"every": 40})
    whole = train(configure(config, devices=1), tmp_path / "whole")
    first = configure(config, steps=40, horizon=120, devices=4, devices_per_member=2)
    run = train(first, tmp_path / "run")
    assert len(list(run.path.glob("checkpoints/1/members-0-share-*"))) == 2
    run = load(run.path, env=Errand).resume(steps=120, devices_per_member=4)
    for ours, theirs in zip(run.metrics(), whole.metrics(), strict=True):
        assert figures(ours) == pytest.approx(figures(theirs), rel=1e-3, abs=1e-5)
    close = functools.partial(np.testing.assert_allclose, atol=1e-5)
    jax.tree.map(close, run.policy(member=2).params, whole.policy(member=2).params)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"devices": 3}, "devices is 3, .* Make it a multiple of 2"),
        ({"devices_per_member": 3}, "num_envs is 8, .* multiple of 3, or set devices_per_member=2"),
        ({"learner": {"minibatches": 8}}, "num_envs / minibatches is 1, .*devices_per_member=1"),
        ({"league": {"groups": 8}}, "num_envs / league.groups is 1"),
        ({"learner": {"name": "dqn", "batch_size": 7}}, "batch_size is 7"),
        ({"env": Tug, "learner": {"name": "sac", "replay": 1001}}, "replay is 1001"),
        ({"devices_per_member": 0}, "devices_per_member should be greater than or equal to 1"),
    ],
)
def test_what_cannot_be_shared_equally_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        configure(configure(env=Duel, learner=SMALL_PPO, devices_per_member=2), **settings)


@pytest.mark.parametrize(
    ("population", "seeds", "each", "used"),
    [
        (1, 1, 2, 2),
        (3, 1, 2, 6),
        (5, 1, 2, 6),
        (2, 1, 3, 6),
        (2, 3, 1, 6),
        (2, 64, 4, 8),
        (1, 9, 1, 5),
    ],
)
def test_auto_takes_the_fewest_of_eight_devices_that_are_as_fast(population, seeds, each, used):
    assert len(devices.choose("auto", population, seeds, each)) == used


def test_more_devices_to_a_member_than_there_are_is_refused():
    with pytest.raises(UserError, match=r"devices_per_member is 16, but JAX's devices \(8\)"):
        devices.choose("auto", 1, 1, 16)


def test_a_dry_run_shows_each_devices_part_and_its_half_of_the_replays_views(command):
    words = "env.name=classic/cartpole learner.name=dqn learner.replay=1e6 population=1"
    _, out, _ = command("train", *words.split(), "devices_per_member=2", "--dry-run")
    assert "device 1: part 2 of 2 of member 0\n" in out
    # A transition has 19 bytes in each of its two observations, and 16 more.
    assert re.search(r"replay +35.0 MB", out)
    assert "A checkpoint: 54." in out


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "dqn"])
def test_a_member_on_two_devices_solves_cartpole(learner, tmp_path):
    settings = {"population": 1, "devices_per_member": 2, "seed": [1, 2, 3], "devices": 2}
    runs = train(configure(env="classic/cartpole", learner=learner, **settings), tmp_path)
    returns = [run.evaluate(episodes=128)["teams"]["player"]["return_mean"] for run in runs]
    print(f"\n{learner}: {returns}")
    assert np.mean(returns) > 475
