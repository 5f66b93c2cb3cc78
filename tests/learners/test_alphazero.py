"""AlphaZero, the hook that gives it a game's model, and search at play time."""

import json
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import popmarl
from popmarl import Box, Choice, Discrete, Env, Observation, Step, Team, Trajectory, UserError
from popmarl.arrays.trees import take
from popmarl.core.hooks import adapted, implements
from popmarl.envs.contract import check_shapes
from popmarl.envs.model import GameModel
from popmarl.learners import AlphaZero
from popmarl.learners.alphazero import Example, Found, Replay, _sample, _with_newest
from popmarl.policies.policy import mixed
from tests.training.playing import play
from tests.training.test_data_parallel import assert_agree, split_and_whole

KEY, MOST = jax.random.key(0), 13
SMALL = {"name": "alphazero", "num_envs": 8, "rollout_length": 5, "simulations": 4, "replay": 104}
SMALL |= {"batch_size": 24, "gradient_steps": 3, "network": {"hidden": [19]}, "optimizer": "adam"}
QUIET = {"panel_every": 0}


class Pile(NamedTuple):
    stones: jax.Array
    mover: jax.Array


class Nim:
    """Take one to three stones, and win by taking the last. Whoever faces a multiple of 4 loses."""

    teams = tuple(Team(x, 1, Box((MOST + 1,)), Discrete(3)) for x in ("left", "right"))
    perfect_information = True

    def reset(self, key):
        return Pile(jax.random.randint(key, (), 1, MOST + 1), jnp.array(0))

    def observe(self, state):
        view, legal = jax.nn.one_hot(state.stones, MOST + 1), jnp.arange(3) < state.stones
        return {
            team.name: Observation(view[None], legal[None], (state.mover == side)[None])
            for side, team in enumerate(self.teams)
        }

    def step(self, state, actions, key):
        left = state.stones - 1 - jnp.where(state.mover, actions["right"], actions["left"])[0]
        won = jnp.where(left == 0, 1.0 - 2 * state.mover, 0.0)[None]
        rewards = {"left": won, "right": -won}
        return Step(Pile(left, 1 - state.mover), rewards, left == 0, jnp.array(False))

    def outcome(self, state):
        return 1.0 * state.mover


PILES = Pile(jnp.arange(1, MOST + 1), jnp.arange(MOST) % 2)
WINNING, RIGHT = np.asarray(PILES.stones % 4 > 0), np.asarray(PILES.stones % 4 - 1)


def small(env=Nim, **settings):
    usual = {"learner": SMALL, "population": 1, "league": QUIET, "steps": 80}
    return popmarl.configure(popmarl.configure(env=env, **usual), **settings)


def searched(policy, env, states, simulations):
    search = jax.vmap(lambda state: policy.search(env, state, KEY, simulations=simulations))
    return np.asarray(jax.jit(search)(states))[:, 0]


@pytest.fixture(scope="module")
def ignorant(tmp_path_factory):
    """A run that has had no time to learn."""
    config = small(population=2, learner={"learning_rate": 1e-9})
    return popmarl.train(config, tmp_path_factory.mktemp("runs") / "nim")


def test_it_learns_the_exact_moves_and_values_of_nim(tmp_path):
    learner = {"num_envs": 32, "batch_size": 64, "replay": 1024, "learning_rate": 0.02}
    policy = popmarl.train(small(learner=learner, steps=16_000), tmp_path).policy("left")
    seen = take(jax.vmap(Nim().observe)(PILES)["left"], (slice(None), 0))
    prior, value = policy._player.judge(policy.team, policy.params.params, *seen[:2])
    np.testing.assert_array_equal(prior.mode()[WINNING], RIGHT[WINNING])
    np.testing.assert_allclose(value, np.where(WINNING, 1, -1), atol=0.15)


def test_a_search_finds_what_the_network_doesnt_know_and_so_does_its_export(ignorant, tmp_path):
    policy = popmarl.load_policy(ignorant.policy("left", 0).export(tmp_path / "nim.safetensors"))
    near = WINNING & (np.asarray(PILES.stones) < 8)
    assert (searched(policy, Nim(), PILES, 1) != RIGHT)[near].any()
    np.testing.assert_array_equal(searched(policy, Nim(), PILES, 96)[near], RIGHT[near])


class Bonus(Nim):
    """Taking two stones earns another move."""

    def step(self, state, actions, key):
        step = super().step(state, actions, key)
        again = state.stones - step.state.stones == 2
        return step._replace(state=step.state._replace(mover=step.state.mover ^ again))


def test_a_value_keeps_its_sign_when_a_player_moves_again(ignorant):
    """From 4 or 5, only taking two wins."""
    piles = Pile(jnp.array([4, 5, 4, 5]), jnp.array([0, 0, 1, 1]))
    assert searched(ignorant.policy("left", 0), Bonus(), piles, 64).tolist() == [1] * 4


def test_eval_searches_when_asked_also_in_a_mixture(ignorant):
    both = mixed([(ignorant.policy("left", x), 0.5) for x in range(2)])

    def earned(**options):
        found = popmarl.evaluate(Nim, against="random", team="left", episodes=256, **options)
        return found["teams"]["left"]["return_mean"]

    assert earned(policy=both) < 0.4 < 0.65 < earned(policy=both, simulations=48)


@pytest.mark.promise
def test_league_searches_when_asked(ignorant):
    """Ten piles in thirteen are wins for whoever starts, but only if they know how."""
    found = (ignorant.league(episodes=64, snapshots=0, simulations=x) for x in (0, 32))
    glancing, searching = (np.mean(np.array(x["win_rates"])[:2, :2]) for x in found)
    assert searching > glancing + 0.07


def test_targets_follow_a_game_only_as_far_as_the_search_approves_of_its_moves():
    """Each row is a step: v, π⁺ of the two moves, the move, reward, discount and last."""
    rows = [
        (0.1, [0.8, 0.2], 1, 0, -1, False),  # a quarter as good as the best
        (0.2, [0.5, 0.5], 0, 0, 1, False),
        (0.3, [1.0, 0.0], 0, 1, 0, True),
        (0.4, [1.0, 0.0], 0, 5, -1, True),  # a time limit
        (0.5, [1.0, 0.0], 1, -1, 0, True),  # a blunder
        (0.6, [1.0, 0.0], 0, 7, -1, False),  # the rollout's end
    ]
    value, policy, action, reward, discount, last = (jnp.array(x) for x in zip(*rows, strict=True))
    steps = Trajectory(None, (), action, Found(policy, value), reward, discount, None, last, None)
    found = AlphaZero(reward_scale=2).value_targets(steps, {"return_lambda": 1.0, "discount": 0.5})
    np.testing.assert_allclose(found, [0.75 * 0.1 - 0.25 * 0.5, 1, 2, 0.4, 0.5, 0.6], atol=1e-6)


def test_a_turned_board_is_judged_as_the_board_itself_is():
    """A quarter turn is not its own inverse, as a mirror is."""
    team, learner = popmarl.make_env("pgx/tic_tac_toe").teams[0], AlphaZero()
    view, legal = jax.random.bernoulli(KEY, 0.4, team.view.shape), jnp.arange(9) % 4 != 1
    params = learner.both_heads(team).init(KEY, view)
    judge = jax.jit(lambda *seen: learner.judge_every_way(team, params, *seen))
    prior, value = judge(view, legal)
    for turn in team.symmetries:
        turned_prior, turned_value = judge(*turn(view, legal))
        np.testing.assert_allclose(turned_prior.log_probs, turn(view, prior.log_probs)[1], 1e-6)
        np.testing.assert_allclose(turned_value, value, atol=1e-7)


def test_a_ring_keeps_its_newest_examples_and_a_symmetry_turns_each_as_a_whole():
    def examples(numbers):
        row = jnp.stack([numbers, jnp.zeros_like(numbers)], -1)
        return Example(row, row > 0, Found(row, numbers))

    ring = Replay(examples(jnp.zeros(5)), jnp.int32(0), jnp.int32(0))
    team = Team("x", 1, Box((2,)), Discrete(2), symmetries=[lambda view, x: (view[::-1], x[::-1])])
    for first, kept in ((1.0, {1, 2, 3}), (4.0, {2, 3, 4, 5, 6})):
        ring = _with_newest(ring, examples(first + jnp.arange(3)))
        view, legal, target = _sample(take(ring, None), team, 400, KEY)
        assert set(target.value.tolist()) == kept
        np.testing.assert_array_equal([view, view > 0], [target.policy, legal])
        assert 0.4 < legal[:, 0].mean() < 0.6


@dataclass(frozen=True)
class Greedy:
    """A user's own learner. With the model it takes the most stones, and without it one."""

    num_envs, rollout_length = 16, 9

    def init(self, team, key):
        return jnp.zeros(())

    def policy(self, state):
        return state

    def act(self, team, policy, memory, observation, key, greedy):
        return Choice(jnp.zeros(observation.active.shape, jnp.int32))

    def act_with_model(self, team, policy, model, state, key, greedy, simulations):
        action = model.observe(state).legal.sum() - 1
        return Choice(action, notes=model.step(state, action, key).reward)

    def update(self, team, state, steps, hyper, clock, key):
        stones, took = (x.view.argmax(-1) for x in (steps.observation, steps.next_observation))
        took = stones - took
        right = (steps.notes == (stones <= 3)) & (steps.action + 1 == took) & steps.valid
        right &= (steps.reward == (took == stones)) & (steps.discount == steps.reward - 1)
        most = (took == jnp.minimum(stones, 3)).mean(where=stones > 1)
        return state, {"right": right.mean(), "most": most}


@pytest.mark.parametrize(
    ("settings", "searching"),
    [
        ({"population": 3}, (1, 1)),
        ({"league": {"symmetric": False}, "tuning": "gpu"}, (0.3, 0.8)),
        ({"population": 1, "league": {"fixed": ["random"]}}, (0.85, 0.99)),
    ],
    ids=["itself", "another", "a fixed opponent"],
)
def test_a_learner_with_the_model_gets_every_step_and_only_its_own_copy_plays_its_search(
    settings, searching
):
    config = popmarl.configure(env=Nim, learner=Greedy(), league=QUIET, devices=1)
    for metrics in play(popmarl.configure(config, **settings), 2)[1].metrics.values():
        np.testing.assert_allclose(metrics["right"].mean, 1)
        assert searching[0] <= metrics["most"].mean.min() <= searching[1]


class Hidden(popmarl.Wrapper):
    def change_views(self, state, team, seen):
        return seen._replace(view=0 * seen.view)


class Taxed(popmarl.Wrapper):
    def change_rewards(self, state, actions, step):
        return {team: x - 0.1 for team, x in step.rewards.items()}


class Flat(popmarl.Wrapper):
    def __init__(self):
        super().__init__(popmarl.make_env("pgx/tic_tac_toe"))
        self.teams = tuple(replace(x, view=Box((18,), dtype=bool)) for x in self.env.teams)

    def change_views(self, state, team, seen):
        return seen._replace(view=seen.view.reshape(1, 18))


def test_a_wrapper_with_views_of_its_own_keeps_neither_the_board_nor_its_symmetries():
    env = Flat()
    check_shapes(env)
    assert not implements(env, popmarl.Env.board_text)
    assert implements(Taxed(env.env), popmarl.Env.board_text)
    env.perfect_information = True
    assert env.perfect_information


def test_a_diverged_member_leaves_no_nan_in_its_replay():
    trainer = popmarl.Trainer(small(learner={"learning_rate": 1e30}, devices=1))
    state, _ = jax.lax.scan(lambda x, _: trainer.round(x), trainer.init(), length=2)
    (own,) = (x.learner for x in state.members.values())
    assert not np.isfinite(jax.tree.leaves(own.weights.params)[0]).all()
    assert all(np.isfinite(x).all() for x in own.replay.examples.target)


def test_an_untried_move_counts_as_the_searchs_policy_took_it():
    """One simulation tries one move. All values start near 0."""

    class Doomed(Nim):
        def step(self, state, actions, key):
            lost = {"left": -jnp.ones(1), "right": jnp.ones(1)}
            return Step(state, lost, jnp.array(True), jnp.array(False))

    learner, team = AlphaZero(), Nim.teams[0]
    policy, pile = learner.policy(learner.init(team, KEY)), Pile(jnp.int32(9), jnp.int32(0))
    _, found = learner.search(team, policy, GameModel(adapted(Env, Doomed(), "")), pile, KEY, 1, 1)
    assert found.value == pytest.approx(-0.52, abs=0.03)  # the others count as (0 - 1) / 2


class Crowded(Nim):
    teams = (*Nim.teams, replace(Nim.teams[0], name="middle"))


class Unfair(Nim):
    symmetric = False


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("games/kuhn_poker", "would see whatever the game hides"),
        ("pgx/leduc_holdem", "would see whatever the game hides"),
        (Hidden(Nim()), "set its perfect_information = True"),
        (Taxed(Nim()), "set its perfect_information = True"),
        (Crowded, "needs one or two teams"),
        (Unfair, "needs a symmetric game"),
    ],
)
def test_a_game_that_cant_be_searched_is_refused_with_the_reason(env, message, ignorant):
    with pytest.raises(UserError, match=message):
        popmarl.configure(env=env, learner="alphazero")
    with pytest.raises(UserError, match=message):
        popmarl.evaluate(env, simulations=8)
    with pytest.raises(UserError, match=message):
        ignorant.policy("left", 0).search(popmarl.make_env(env), PILES, KEY)


def test_a_search_that_cant_be_made_is_refused(ignorant, duel_run):
    policy, state = ignorant.policy("left", 0), take(PILES, 0)
    for call, message in [
        (lambda: policy.search(Nim(), PILES, KEY), "one state of the game"),
        (lambda: policy.search(Nim(), state, KEY, simulations=0), "simulations"),
        (lambda: policy.search("pgx/hex", state, KEY), "Make it first"),
        (lambda: policy.search(popmarl.make_env("pgx/hex"), state, KEY), "trained on views"),
        (lambda: mixed([(policy, 1)]).search(Nim(), state, KEY), "Take one member"),
        (lambda: duel_run.policy("left", 0).search(Nim(), state, KEY), "can't search"),
        (lambda: popmarl.evaluate(Nim, simulations=8), "None of these players can search"),
        (lambda: small(population=2, league={"diversity": 0.1}), "can't steer"),
        (lambda: small(learner={"batch_size": 12}), "batch_size"),
        (lambda: small(learner={"replay": 39}), "at least 40"),
    ]:
        with pytest.raises(UserError, match=message):
            call()


class Generous(Nim):
    def step(self, state, actions, key):
        step = super().step(state, actions, key)
        return step._replace(rewards={team: abs(x) for team, x in step.rewards.items()})


class Hasty(Nim):
    def observe(self, state):
        return {x: y._replace(active=jnp.ones(1, bool)) for x, y in super().observe(state).items()}


def test_check_env_holds_a_game_to_its_claim():
    for env, message in [(Generous, "lose what the other wins"), (Hasty, "active at a time")]:
        with pytest.raises(UserError, match=message):
            popmarl.check_env(env, games=2, steps=13)


@pytest.mark.promise
def test_it_learns_the_same_on_two_devices_and_under_both_tunings():
    config = small()
    split_and_whole(config)
    assert_agree(play(config, 3), play(popmarl.configure(config, tuning="gpu"), 3))


@pytest.mark.promise
def test_it_resumes_in_a_league_with_snapshots_pbt_a_curriculum_and_seeds(tmp_path):
    league = {"matchmaking": "pfsp", "snapshot_every": 40, "evaluation_games": 4, "groups": 2}
    config = small(
        population=2,
        seed=[1, 2],
        league=league,
        pbt={"enabled": True, "every": 80},
        learner={"value_scale": {"uniform": [0.05, 0.2]}},
        curriculum="plr",
        horizon=240,
        steps=240,
        devices=1,
    )
    whole = popmarl.train(config, tmp_path / "whole")
    halves = popmarl.train(popmarl.configure(config, steps=120), tmp_path / "parts")
    resumed = [run.resume(steps=240) for run in halves]
    policies = [[run.policy("left", 1).params for run in runs] for runs in (whole, resumed)]
    jax.tree.map(np.testing.assert_array_equal, *policies)


@pytest.mark.promise
def test_a_game_in_64_bits_is_searched_too():
    with jax.enable_x64(True):
        trainer = popmarl.Trainer(small(devices=1))
        policy = trainer.policy(trainer.round(trainer.init())[0], "left", 0)
        assert policy.search(Nim(), Pile(jnp.int64(3), jnp.int64(1)), KEY).tolist() == [2]


@pytest.mark.promise
def test_the_shipped_connect_four_player_takes_a_win_and_beats_random(command):
    env, policy = (
        popmarl.make_env("pgx/connect_four"),
        popmarl.load_policy("pretrained:connect_four"),
    )
    state, step = env.reset(KEY), jax.jit(env.step)
    for column in (2, 2, 3, 3):  # a third stone in that row has both of its ends open
        state = step(state, {team.name: jnp.array([column]) for team in env.teams}, KEY).state
    assert int(policy.search(env, state, KEY)[0]) in (1, 4)
    words = ["--policy", "pretrained", "--against", "random", "--simulations", 8, "--episodes", 16]
    status, out, said = command("eval", "pgx/connect_four", *words, "--json")
    assert status == 0, said
    assert [x["return_mean"] for x in json.loads(out)["teams"].values()] == [1, 1]
