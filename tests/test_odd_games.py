"""Games that are written in other ways than ours. What is accepted works, from end to end."""

import dataclasses
import enum
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import popmarl
from popmarl import Box, Discrete, Observation, Step, Team, UserError, configure
from popmarl.envs.conformed import wrap_for_training
from popmarl.envs.contract import check_shapes, check_teams
from popmarl.learners.running_stats import RunningMeanStd
from popmarl.storage import player_names, policy_file
from tests.toys import Ticker

KEY = jax.random.key(0)
RED, BLUE = "red.team/1", "blue: 2"
SMALL = {"num_envs": 4, "rollout_length": 3, "network": {"hidden": [3]}}
SMALL_PPO = SMALL | {"name": "ppo", "epochs": 1, "minibatches": 1}
QUIET = {"devices": 1, "log": {"progress": False}}


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Things:
    time: int
    key: jax.Array
    nothing: None
    empty: jax.Array
    replay: dict


class Oddities:
    """Three steps. Red earns its dial's second number, and blue 2 for each."""

    def __init__(self):
        dials = Box([np.int64(2)], np.array([0, 10], np.float32), [1, 30], np.float64)
        picture = Box(np.array([2, 2]), np.zeros((2, 2)), np.array([[1, 2], [3, 4]]), jnp.float16)
        self.teams = [
            Team(RED, np.int32(1), picture, dials),
            Team(BLUE, 2, Box((), dtype=int), Discrete(np.int64(1))),
        ]

    def reset(self, key):
        return Things(0, key, None, jnp.zeros((0, 2)), {3: jnp.complex64(1), 4: jnp.bfloat16(1)})

    def observe(self, state):
        legal = jnp.full((2, 1), state.time < 3)
        return {
            RED: Observation(jnp.ones((1, 2, 2), jnp.float16), None, np.ones(1, bool)),
            BLUE: Observation(jnp.full(2, state.time), legal, np.ones(2, bool)),
        }

    def step(self, state, actions, key):
        rewards = {RED: actions[RED][:, 1], BLUE: np.array([2, 2])}
        return Step(
            dataclasses.replace(state, time=state.time + 1), rewards, state.time == 2, False
        )

    def outcome(self, state):
        return True

    def statistics(self, state):
        return {"a.b/c": 7, "over": state.time == 3}

    def render(self, state):
        return jnp.zeros((2, 2, 3), jnp.uint8)


def through_every_stage(game, path, **settings):
    popmarl.check_env(game, games=2, steps=4)
    popmarl.train(configure(env=game, steps=12, population=1, **QUIET, **settings), path / "run")
    run = popmarl.load(path / "run", env=game)
    for number, team in enumerate(game().teams):
        policy = popmarl.load_policy(f"{run.path}:{team.name}/0", env=game)
        assert popmarl.load_policy(policy.export(path / f"{number}.safetensors")).team == team
    return run


@pytest.mark.slow
@pytest.mark.parametrize("tuning", ["cpu", "gpu"])
def test_a_game_full_of_oddities_trains_scores_exports_and_reloads(tuning, tmp_path):
    run = through_every_stage(Oddities, tmp_path, learner=SMALL_PPO, tuning=tuning)
    scores = run.evaluate(episodes=2)
    assert 30 <= scores["teams"][RED]["return_mean"] <= 90
    assert scores["teams"][BLUE]["return_mean"] == 6
    assert scores["stats"] == {"episode_length": 3, "a.b/c": 7, "over": 1}
    assert popmarl.evaluate(Oddities, policy=tmp_path / "0.safetensors", episodes=2)["capped"] == 0
    assert run.resume(steps=24).steps == 24
    assert run.league(episodes=2)
    assert popmarl.report(run, out=tmp_path / "report.html").exists()


def test_its_spaces_are_plain_values_that_a_file_gives_back(tmp_path):
    red, blue = Oddities().teams
    assert red.actions == Box((2,), (0.0, 10.0), (1.0, 30.0), "float64")
    assert Box((4, 4, 3), np.zeros((4, 4, 3)), 255, np.uint8) == Box((4, 4, 3), 0, 255, "uint8")
    assert Team(enum.StrEnum("Side", ["left"]).left, 1, Box(3), Discrete(2)) == Team(
        "left", 1, Box((3,)), Discrete(2)
    )
    for team in (red, blue):
        about = {"env": {"name": "a:b"}, "learner": {"name": "ppo"}}
        policy_file.write(path := tmp_path / "a.safetensors", team, np.ones(1), about)
        assert {policy_file.read_about(path)[0]} == {team}


def test_its_rules_are_accepted_and_reach_training_in_the_usual_types():
    check_teams(game := configure(env=Oddities).env.built)
    check_shapes(game)
    env, actions = wrap_for_training(game), {RED: jnp.ones((1, 2)), BLUE: jnp.zeros(2, jnp.int32)}
    step = jax.eval_shape(lambda: env.step(env.reset(KEY), actions, KEY))
    assert {x.dtype.name for x in step.rewards.values()} == {"float32"}
    assert jax.eval_shape(env.outcome, step.state).dtype == "float32"


@pytest.mark.parametrize(
    "make", [lambda: Box((2.5,)), lambda: Box((2,), None), lambda: Box((2,), dtype="real")]
)
def test_a_space_that_makes_no_sense_is_refused(make):
    with pytest.raises(UserError, match=r"A Box's \w+ should be"):
        make()


def test_a_teams_name_may_hold_what_an_address_is_made_of(tmp_path):
    (run := tmp_path / "a:b").mkdir()
    for part, expected in [
        (f"{RED}/0", (RED, "0")),
        (f"{RED}/", (RED, None)),
        (f"{BLUE}/best", (BLUE, "best")),
        (BLUE, (BLUE, None)),
    ]:
        folder, *found = player_names.parse(f"{run}:{part}")
        assert (folder.path, *found) == (run, *expected)
    with pytest.raises(UserError, match="a dot separates"):
        configure(env=Oddities, teams={RED: {"frozen": True}})


def test_views_in_float16_are_averaged_without_overflow():
    views = jnp.full((100, 1), 1000, jnp.float16)
    assert jax.jit(RunningMeanStd.create((1,)).update)(views, jnp.ones(100, bool)).mean == 1000


def starting_from(state):
    def step(self, state, actions, key):
        return Step(state, {"player": jnp.ones(1)}, True, False)

    return {
        "reset": lambda *_: state(),
        "observe": lambda self, _: Ticker.observe(self, 0),
        "step": step,
    }


def playing(**spaces):
    return {"teams": (dataclasses.replace(Ticker.teams[0], **spaces),)}


FAULTS = {
    "must hold an array": starting_from(lambda: None),
    "holds a Ticker": starting_from(Ticker),
    "holds a str": starting_from(lambda: {"phase": "first"}),
    "same dotted path": starting_from(lambda: {"a.b": 1, "a": {"b": 2}}),
    "can't hold the key<rbg>": starting_from(lambda: jax.random.key(0, impl="rbg")),
    "as after a reset": starting_from(lambda: [0])
    | {"step": lambda _, state, *x: Step(tuple(state), {"player": jnp.ones(1)}, True, False)},
    "keys are text": {"statistics": lambda *_: {1: 2.0}},
    "give a dictionary": {"statistics": lambda *_: None},
    "'deep' must be a scalar": {"statistics": lambda *_: {"deep": {"a": 1}}},
    "render must be a method": {"render": None},
    "version must be": {"version": np.int64(2)},
    "frames_per_second": {"frames_per_second": 0},
    "must not be empty": playing(name=""),
    "at least one real number": playing(view=Box((0,))),
    "must be a popmarl.Box": playing(view=Discrete(3)),
    "Discrete of at least one": playing(actions=Discrete(0)),
    "within ±1e38": playing(actions=Box((1,), -3e38, 3e38)),
}


@pytest.mark.parametrize(("message", "members"), FAULTS.items(), ids=list(FAULTS))
def test_what_could_not_work_is_refused_before_anything_is_written(message, members, tmp_path):
    game = type("Faulty", (Ticker,), members)
    with pytest.raises(UserError, match=message):
        popmarl.check_env(game)
    with pytest.raises(UserError, match=message):
        popmarl.train(configure(env=game), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_last_view_that_would_poison_every_target_is_caught():
    def observe(self, state):
        seen = Ticker.observe(self, state)["player"]
        return {"player": seen._replace(view=seen.view / (state < 5))}

    with pytest.raises(UserError, match="finite after the last step"):
        popmarl.check_env(type("Faulty", (Ticker,), {"observe": observe}), games=1, steps=6)


@dataclasses.dataclass(frozen=True)
class FullBoard:
    """Action 1 pays 1. No move is legal after the third, or ever for the second agent."""

    cut: bool = False
    teams = (Team("player", 2, Box((1,)), Discrete(2)),)

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, moves):
        active = jnp.array([True, False])
        legal = jnp.tile(active[:, None] & (moves < 3), 2)
        return {"player": Observation(jnp.ones((2, 1)), legal, active)}

    def step(self, moves, actions, key):
        end, pay = moves == 2, jnp.full(2, actions["player"][0], jnp.float32)
        return Step(moves + 1, {"player": pay}, end & (not self.cut), end & self.cut)

    def statistics(self, moves):
        return {}


def test_no_player_is_ever_shown_an_empty_set_of_legal_moves():
    popmarl.check_env(FullBoard, games=1, steps=4)
    assert (
        wrap_for_training(configure(env=FullBoard).env.built)
        .observe(jnp.int32(3))["player"]
        .legal.all()
    )


@pytest.mark.slow
@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize(
    "learner",
    [
        {"name": "dqn", "dueling": True, "learning_starts": 50, "updates_per_round": 64},
        {"name": "pqn", "rollout_length": 4, "minibatches": 2},
        {"name": "sac", "learning_starts": 50},
        {"name": "actor_critic"},
        {"name": "ppo", "rollout_length": 4, "minibatches": 1},
    ],
    ids=lambda learner: learner["name"],
)
def test_every_learner_learns_a_game_that_ends_with_no_legal_move(learner, cut, tmp_path):
    learner = learner | {"num_envs": 8, "discount": 0.5, "learning_rate": 3e-3}
    game = functools.partial(FullBoard, cut=cut)
    config = configure(env=game, learner=learner, steps=3000, population=1, **QUIET)
    run = popmarl.train(config, tmp_path)
    assert run.evaluate(episodes=4, greedy=True)["teams"]["player"]["return_mean"] == 3
    last = run.metrics()[-1]
    assert last.get("q_loss", last.get("value_loss")) < 1
