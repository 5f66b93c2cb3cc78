"""Games with more than two teams, views in parts, and actions in parts."""

import dataclasses
import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import popmarl
from popmarl import Box, MultiDiscrete, Team, UserError
from popmarl.config.assembly import make_rounds
from popmarl.config.plan import make_plan
from popmarl.config.registry import MATCHMAKERS
from popmarl.networks.heads import Actor, Network
from popmarl.networks.torsos import Conv, Mlp
from popmarl.spaces.joint_actions import in_parts, joint_observation
from popmarl.spaces.teams import idle_action, legal_or_all, random_action
from tests.toys import Signals

KEY, ACTIONS = jax.random.key(0), MultiDiscrete([3, 2])
TEAM = Signals().teams[0]
SMALL = {"num_envs": 16, "rollout_length": 6, "minibatches": 2, "learning_rate": 0.01}
EXPLORING = SMALL | {"name": "ppo", "normalise_views": True, "entropy_weight": 0.2, "epochs": 2}
ONE_LEARNS = EXPLORING | {"learning_rate": [0.0, 0.008], "schedule": "linear"}
LEAGUE = {"snapshots": 3, "snapshot_every": 960, "panel_every": 2880, "evaluation_games": 8}


def masked(*legal):
    return TEAM.blank_observation()._replace(legal=jnp.array(legal, bool))


def test_each_part_of_an_action_obeys_its_own_mask():
    seen = masked(0, 1, 1, 0, 1)
    drawn = jax.vmap(lambda key: random_action(ACTIONS, seen, key))(jax.random.split(KEY, 50))
    assert set(map(tuple, drawn.tolist())) == {(1, 1), (2, 1)}
    assert idle_action(ACTIONS, seen).tolist() == [1, 1]
    assert legal_or_all(ACTIONS, masked(0, 1, 0, 0, 0).legal).tolist() == [0, 1, 0, 1, 1]
    joint = joint_observation(ACTIONS, seen).legal
    assert in_parts(ACTIONS, jnp.flatnonzero(joint)).tolist() == [[1, 1], [2, 1]]


def test_a_policy_over_parts_is_the_product_of_theirs():
    chances, actor = np.array([0.5, 0.3, 0.2, 0.9, 0.1]), Actor(Mlp(()), Box((1,)), ACTIONS)
    params = {"params": {"head": {"kernel": jnp.zeros((1, 5)), "bias": jnp.log(chances)}}}
    policy, _ = actor.apply(params, jnp.zeros((4000, 1)), jnp.ones((4000, 5), bool))
    joint, drawn = np.outer(chances[:3], chances[3:]), policy.sample(KEY)
    np.testing.assert_allclose(jnp.exp(policy.log_prob(drawn)), joint[*drawn.T], rtol=1e-5)
    np.testing.assert_allclose(
        np.bincount(drawn @ np.array([2, 1])) / 4000, joint.ravel(), atol=0.025
    )
    np.testing.assert_allclose(policy.entropy(), -(joint * np.log(joint)).sum(), rtol=1e-5)


def kernels(torso, view):
    blank = Team("team", 1, view, ACTIONS).blank_observation().view
    params = jax.eval_shape(Network(torso, view, 1).init, KEY, blank)
    return sorted(x.shape for x in jax.tree.leaves(params) if x.ndim == 2)


def test_a_picture_is_convolved_and_a_vector_beside_it_is_not():
    # The picture of 3 × 4 has two patches of 3 × 3.
    assert kernels(Mlp((7,)), TEAM.view) == [(7, 1), (9, 16), (2 * 16 + 2, 7)]
    assert kernels(Conv((7,), channels=(5,), kernel=2), TEAM.view) == [(4, 5), (7, 1), (32, 7)]
    things = {"things": Box((2 + 3 * 4,), entities=(2, 4)), "count": Box(())}
    assert (2 + 32 + 1, 7) in kernels(Mlp((7,)), Team("a", 1, things, ACTIONS).view)


def test_a_users_torso_gets_the_dictionary():
    class Own(nn.Module):
        @nn.compact
        def __call__(self, views):
            return nn.Dense(3)(views["more"]["vector"])

    assert kernels(Own(), TEAM.view) == [(2, 3), (3, 1)]


def traced(**settings):
    rounds = make_rounds(make_plan(popmarl.configure(**settings)), own_device=True)
    state = jax.eval_shape(rounds.init, KEY)
    after, found = jax.eval_shape(rounds.round, state)
    assert jax.tree.map(jnp.shape, after) == jax.tree.map(jnp.shape, state)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("tuning", ["cpu", "gpu"])
@pytest.mark.parametrize("matchmaker", MATCHMAKERS.built_in)
def test_every_matchmaker_traces_with_pbt_and_a_frozen_team(matchmaker, tuning):
    league = {"matchmaking": matchmaker, "fixed": ["random"]}
    teams = {"blue": {"init_from": "random", "frozen": True}}
    settings = {"league": league, "teams": teams, "population": 2, "tuning": tuning}
    found = traced(env=Signals, pbt={"enabled": True}, **settings)
    assert (list(found.metrics), found.standings.elo.shape) == (["green", "red"], (3, 2))


@dataclasses.dataclass(frozen=True)
class Faulty(Signals):
    fault: str = ""

    @property
    def teams(self):
        view = {"a.b": Box(1)} if self.fault == "dotted" else None
        actions = MultiDiscrete([101, 101]) if self.fault == "vast" else ACTIONS
        return tuple(
            dataclasses.replace(x, view=view or x.view, actions=actions) for x in super().teams
        )

    def outcome(self, state):
        return {"number": 0.5, "missing": {"red": 1.0}}.get(self.fault) or super().outcome(state)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (Faulty(fault="number"), "a result for each of red, green, blue"),
        (Faulty(fault="missing"), "a result for each of red, green, blue"),
        (Faulty(fault="dotted"), "keys are text without dots"),
        (Signals(tuple("abcdefghi")), "1 to 8 popmarl.Team"),
    ],
)
def test_a_faulty_game_is_refused(env, message):
    with pytest.raises(UserError, match=message):
        popmarl.check_env(env)


def test_a_learner_that_cant_play_the_parts_says_which_can():
    with pytest.raises(
        UserError, match=r"10,201 combinations.* can: actor_critic, ppo, .*mappo\.$"
    ):
        popmarl.configure(env=Faulty(fault="vast"), learner="dqn")
    with pytest.raises(UserError, match="ddpg can't play the discrete"):
        popmarl.configure(env=Signals, learner="ddpg")
    with pytest.raises(UserError, match="'red' and 'green' differ"):
        popmarl.configure(env=Signals, league={"symmetric": True})


def returns(run, **options):
    return [x["return_mean"] for x in run.evaluate(greedy=True, **options)["teams"].values()]


@pytest.mark.slow
@pytest.mark.parametrize("green", ["random", "pqn"])
def test_one_of_three_teams_learns_and_survives_an_export(green, tmp_path):
    teams = {team: {"init_from": "random", "frozen": True} for team in ("green", "blue")}
    if green == "pqn":
        teams["green"] = {"learner": SMALL | {"name": "pqn", "epsilon_steps": 3000}}
    league = {"snapshots": 2, "panel_every": 0, "groups": 1}
    settings = {"learner": EXPLORING, "teams": teams, "league": league, "population": 1}
    run = popmarl.train(popmarl.configure(env=Signals, steps=7680, **settings), tmp_path / "run")
    assert min(row["episode_return"] for row in run.metrics()) >= 0  # nothing illegal was played

    # Against random play's 1/6, an outcome of x is (1 + x − 1/6) / 2. Each round fades by 0.9.
    outcomes = [row["episode_return"] / 3 for row in run.metrics() if row["team"] == "red"]
    lately = np.average(outcomes[::-1], weights=0.9 ** np.arange(80))
    assert lately > 0.85
    table = run.plan.league.table(run._state.league, side=0, rival=2)
    result = table.total[0].sum() / table.games[0].sum()
    assert result == pytest.approx((1 + lately - 1 / 6) / 2, abs=0.015)

    seen = Signals().observe((jnp.array([[2, 1], [1, 0], [0, 0]]), 0, None))
    for team, cue in [("red", [2, 1]), ("green", [1, 0])][: 1 + (green == "pqn")]:
        policy = popmarl.load_policy(run.policy(team, 0).export(tmp_path / f"{team}.safetensors"))
        assert policy.team == run.policy(team, 0).team
        for shown in (seen[team], seen[team].view):
            assert policy.act(shown, KEY, greedy=True)[0].tolist()[0] == cue


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["ppo", "mmd", "dqn", "pqn", "sac", "actor_critic"])
def test_every_learner_of_discrete_actions_learns_it_with_its_general_defaults(learner, tmp_path):
    popmarl.check_env(Signals())
    steps = {"ppo": 300_000, "mmd": 600_000, "pqn": 300_000}.get(learner, 40_000)
    config = popmarl.configure(env=Signals, learner=learner, population=1, steps=steps, seed=1)
    assert returns(popmarl.train(config, tmp_path)) == pytest.approx([3] * 3, abs=0.05)


@pytest.mark.promise
def test_a_league_of_three_resumes_exactly_and_is_rated_and_reported(command, tmp_path):
    learner = ONE_LEARNS
    league = LEAGUE | {"fixed": ["random"], "matchmaking": "openai_five"}
    config = popmarl.configure(
        env=Signals, learner=learner, league=league, steps=5760, log={"every": 960}, devices=2
    )
    whole = popmarl.train(config, tmp_path / "whole")
    half = popmarl.configure(config, steps=2880, horizon=5760)
    halves = popmarl.train(half, tmp_path / "halves").resume(steps=5760)
    jax.tree.map(np.testing.assert_array_equal, whole._state, halves._state)

    events = map(json.loads, (whole.path / "league.jsonl").read_text().splitlines())
    elo = {(x["team"], x["member"]): x["elo"] for x in events if x["event"] == "panel"}
    rated = whole.league()
    assert [x["teams"] for x in rated["pairs"]][1:] == [["red", "blue"], ["green", "blue"]]
    for team in Signals().names:  # only the second member learns
        assert elo[team, 1] > elo[team, 0] + 150
        assert rated["elo"][team][1] > rated["elo"][team][0] + 150
    assert returns(whole, policy=whole.policy("red", 1), against="random") == pytest.approx(
        [3], 0.02
    )
    assert list(
        whole.evaluate(policy=whole.policy("red", 1), against=whole.policy("blue", 0))["teams"]
    ) == ["red"]

    status, said, _ = command("league", whole.path, "--trust")
    assert (status, "no α-rank" in said) == (0, True)
    assert command("report", whole.path, "--trust", "--png", "figures")[0] == 0
    assert len(list((tmp_path / "figures").glob("win-rates*.png"))) == 2


@pytest.mark.slow
def test_three_teams_train_with_pbt_and_split_members(tmp_path):
    config = popmarl.configure(
        env=Signals,
        learner=ONE_LEARNS,
        league=LEAGUE,
        pbt={"enabled": True, "every": 2880},
        steps=5760,
        devices_per_member=2,
        devices=2,
    )
    assert min(returns(popmarl.train(config, tmp_path))) > 2.8


@pytest.mark.slow
def test_eight_teams_learn(tmp_path):
    env = Signals(tuple("abcdefgh"))
    run = popmarl.train(
        popmarl.configure(env=env, learner=SMALL, population=1, steps=5760), tmp_path
    )
    assert min(row["episode_return"] for row in run.metrics()[-8:]) > 1
