"""Every learner with every kind of environment, alone and in a league."""

import itertools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from popmarl import Trainer, UserError, configure, load, train
from popmarl.config.assembly import make_rounds
from popmarl.config.plan import make_plan
from popmarl.config.registry import LEARNERS
from popmarl.runner.trainer import root_key_of
from tests.learners.probes import Probe
from tests.toys import Counter, Duel, Tug
from tests.training.playing import lowered

pytestmark = pytest.mark.promise

DISCRETE = [
    "hide_and_seek/quadrant",  # a league, with a critic's view and frozen agents
    "maxatar/breakout",  # pictures
    "classic/cartpole",
    "games/kuhn_poker",  # turns
    "gymnax/Catch-bsuite",
    Probe(),  # masks, and a team of two
]
CONTINUOUS = ["classic/pendulum", "gymnax/Reacher-misc", Tug()]
ONLY = dict.fromkeys(("dqn", "pqn", "mmd", "iql", "vdn", "qmix"), DISCRETE) | {"ddpg": CONTINUOUS}
NO_CODE_OF_THEIR_OWN = ("ippo", "iql")
BOARD = "pgx/tic_tac_toe"
PAIRS = [
    (learner, env)
    for learner, env in itertools.product(LEARNERS.built_in, DISCRETE + CONTINUOUS)
    if learner != "alphazero" and (learner not in NO_CODE_OF_THEIR_OWN or env is DISCRETE[0])
] + [("alphazero", BOARD), ("alphazero", "pgx/2048")]


def title(value):
    return value if isinstance(value, str) else type(value).__name__


def marked(learner, env):
    """CI has every learner in three games, every game with PPO, and the refusals."""
    is_refused = env not in ONLY.get(learner, [env])
    in_ci = (
        is_refused
        or learner in ("ppo", "alphazero")
        or env in (DISCRETE[0], DISCRETE[-1], CONTINUOUS[-1])
    )
    return pytest.param(learner, env, marks=[] if in_ci else pytest.mark.slow)


@pytest.mark.parametrize(("learner", "env"), [marked(*pair) for pair in PAIRS], ids=title)
def test_every_pair_traces_with_its_defaults_or_is_refused(learner, env):
    if env not in ONLY.get(learner, [env]):
        others = (
            "dqn, sac, actor_critic, ppo, magnetic_ppo, pqn, mmd, ippo, mappo, iql, vdn, qmix"
            if env in DISCRETE
            else "ddpg, sac, actor_critic, ppo, magnetic_ppo, ippo, mappo"
        )
        with pytest.raises(UserError, match=f"{learner} can't play .* that can: {others}.$"):
            configure(env=env, learner=learner)
        return
    config = configure(env=env, learner=learner, devices=1)
    rounds = make_rounds(make_plan(config), own_device=True)
    state = jax.eval_shape(rounds.init, root_key_of(make_plan(config)))
    after, report = jax.eval_shape(rounds.round, state)
    assert jax.tree.map(lambda x: (x.shape, x.dtype), after) == jax.tree.map(
        lambda x: (x.shape, x.dtype), state
    )
    assert all(
        team["episode_return"].total.shape == (config.population,)
        for team in report.metrics.values()
    )


SMALL = {"num_envs": 4, "network": {"hidden": [13]}, "learning_rate": [0.0, 0.01, 0.01]}
REPLAYED = SMALL | {"updates_per_round": 10, "batch_size": 7, "replay": 97, "learning_starts": 8}
OPTIONS = {
    "dqn": REPLAYED | {"n_step": 2},
    "ddpg": REPLAYED | {"policy_delay": 2},
    "sac": REPLAYED,
    "actor_critic": SMALL | {"updates_per_round": 10},
    "ppo": SMALL | {"rollout_length": 5, "minibatches": 2, "memory": 3, "normalise_views": True},
    "pqn": SMALL | {"rollout_length": 10, "minibatches": 2},
}
TINY = {"name": "hide_and_seek/quadrant", "size": 5, "preparation_steps": 2, "seeking_steps": 3}
CONV = {"network": {"kind": "conv", "channels": [2], "hidden": [5]}}
SUBSET = [
    (TINY, {"hiders": ("ppo", {}), "seekers": ("dqn", {})}),
    (Tug(), {"left": ("sac", {}), "right": ("ddpg", {})}),
    ("maxatar/breakout", {"player": ("pqn", CONV)}),
    ("classic/pendulum", {"player": ("actor_critic", {})}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("env", "sides"), SUBSET, ids=["league", "continuous", "conv", "classic"])
def test_a_subset_trains_on_two_devices_with_rates_that_differ_by_member(env, sides, tmp_path):
    teams = {
        team: {"learner": {"name": name} | OPTIONS[name] | more}
        for team, (name, more) in sides.items()
    }
    league = {"snapshots": 3, "snapshot_every": 40, "matchmaking": "uniform", "panel_every": 0}
    config = configure(env=env, teams=teams, population=3, devices=2, steps=40, league=league)
    run = train(config, tmp_path)
    before = {team: [run.policy(team, n).params for n in range(3)] for team in sides}
    run = run.resume(steps=240)

    for team, policies in before.items():
        moved = []
        for number, old in enumerate(policies):
            pairs = zip(*map(jax.tree.leaves, (old, run.policy(team, number).params)), strict=True)
            moved.append(any(not np.array_equal(a, b) for a, b in pairs if a.ndim == 2))
        assert moved == [False, True, True]
    assert all(np.isfinite(row["q" if "q" in row else "entropy"]) for row in run.metrics()[-3:])


class Doubled(nn.Module):
    width: int = 3

    @nn.compact
    def __call__(self, views):
        return jnp.tanh(nn.Dense(2 * self.width)(views.reshape(len(views), -1)))


@pytest.mark.slow
def test_a_users_torso_and_optimiser_train_and_need_trust_to_open(tmp_path):
    code = {
        "network": {"kind": f"{__name__}:Doubled", "width": 4},
        "optimizer": {"name": "optax:sgd", "momentum": 0.5},
    }
    config = configure(
        env="classic/cartpole", learner={"name": "dqn"} | REPLAYED | code, population=3, steps=40
    )
    train(config, tmp_path)
    with pytest.raises(
        UserError, match=r"needs the code .* for learner\.(network\.kind|optimizer)"
    ):
        load(tmp_path)
    passed = {"network": Doubled, "optimizer": "optax:sgd"}
    for run in (load(tmp_path, trust=True), load(tmp_path, learner=passed)):
        assert run.policy("player", 1).params.params["params"]["torso"]["Dense_0"][
            "kernel"
        ].shape == (4, 8)


@pytest.mark.parametrize("learner", LEARNERS.built_in)
def test_every_learner_takes_a_torso_as_an_object(learner):
    env = {"ddpg": "classic/pendulum", "alphazero": BOARD}.get(learner, "classic/cartpole")
    config = configure(env=env, learner={"name": learner, "network": Doubled(width=7)})
    built, team = config.learner.built, config.env.built.teams[0]
    policy = jax.eval_shape(lambda: built.policy(built.init(team, jax.random.key(0))))
    assert (math.prod(team.view.shape), 14) in [x.shape for x in jax.tree.leaves(policy)]


@pytest.mark.parametrize(
    ("population", "num_envs"),
    [(3, 4), *(pytest.param(*x, marks=pytest.mark.slow) for x in [(1, 4), (2, 600)])],
)
def test_the_replay_is_never_copied(population, num_envs):
    learner = {"name": "dqn", "num_envs": num_envs, "replay": 4_000_000, "n_step": 2}
    config = configure(env="classic/cartpole", learner=learner, population=population)
    memory = lowered(config, own_device=True).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4_000_000  # less than any one of its arrays


class Timer(Counter):
    def update(self, team, state, trajectory, hyper, clock, key):
        return state, clock._asdict()


def test_the_clock_is_right_past_ten_billion_steps():
    learner = Timer(num_envs=1000, rollout_length=10)
    trainer = Trainer(configure(env="classic/cartpole", learner=learner, steps=4e10, population=1))
    _, report = trainer.round(trainer.init()._replace(rounds=jnp.int32(2_999_999)))
    clock = report.metrics["player"]
    assert (clock["steps"].mean[0], clock["progress"].mean[0]) == pytest.approx((3e10, 0.75))


class Moody(Counter):
    """Plays 1 when greedy, and else 0."""

    greedy_by_default = True

    def act(self, team, policy, memory, observation, key, greedy):
        return super().act(team, int(greedy), memory, observation, key, greedy)


@pytest.mark.slow
def test_a_q_learner_explores_in_its_own_games_and_is_greedy_as_an_opponent_or_when_scored(
    tmp_path,
):
    greedy = {name for name, x in LEARNERS.built_in.items() if getattr(x, "greedy_by_default", 0)}
    assert greedy == {"dqn", "pqn", "ddpg", "iql", "vdn", "qmix"}
    run = train(configure(env=Duel, learner=Moody(), steps=360, log={"points": 1}), tmp_path)
    openings = {row["team"]: row["opening"] for row in run.metrics()}  # of the team `right`
    assert openings == {"left": 1, "right": 0}
    assert run.evaluate(episodes=2)["stats"]["opening"] == 1
    assert run.evaluate(episodes=2, greedy=False)["stats"]["opening"] == 0
