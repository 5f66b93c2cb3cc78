import dataclasses
import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from popmarl import Box, Timing, UserError, check_env, make_env
from popmarl.config.registry import ENVS
from popmarl.envs.classic.cartpole import CartPole
from popmarl.envs.hide_and_seek.transfer.task import Task
from popmarl.envs.timing import timing_of
from tests.toys import Duel, Errand, Relay, Ticker, Tug

pytestmark = pytest.mark.promise


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[pytest.mark.slow] * issubclass(kind, Task))
        for x, kind in ENVS.built_in.items()
    ],
)
def test_every_environment_keeps_the_contract(name):
    check_env(make_env(name))


@pytest.mark.parametrize(
    "options",
    [
        {"size": 4, "hiders": 1, "seekers": 1, "boxes": 0, "ramps": 0, "preparation_steps": 0},
        {"size": 16, "hiders": 3, "seekers": 1, "boxes": 4, "ramps": 2},
    ],
)
@pytest.mark.slow
def test_hide_and_seek_keeps_it_at_the_ends_of_its_options(options):
    check_env(make_env("hide_and_seek/quadrant", **options))


@pytest.mark.parametrize("env", [Ticker(), Relay(), Errand(), Duel(), Tug])
def test_the_toys_keep_it(env):
    check_env(env)


def left(seen, **changes):
    return seen | {"left": seen["left"]._replace(**changes)}


calls = itertools.count()
FAULTS = {
    r"view must be float32\[2, 3\]": ("observe", lambda x: left(x, view=jnp.zeros((2, 4)))),
    "needs a legal action": ("observe", lambda x: left(x, legal=jnp.zeros((2, 7), bool))),
    "finite and within": ("observe", lambda x: left(x, view=jnp.full((2, 3), jnp.nan))),
    "same keys": ("observe", lambda x: left(x, view=jnp.ones((2, 3)) * next(calls))),
    "rewards": ("step", lambda x: x._replace(rewards={"left": 0.0, "right": 0.0})),
    "terminated must be bool": ("step", lambda x: x._replace(terminated=jnp.float32(0))),
    r"after a step, state\['switched'\] must be .* that reset gives": (
        "step",
        lambda x: x._replace(state=x.state | {"switched": 0.0}),
    ),
    r"step needs .*test_contract.py:\d+.*jnp.where": ("step", lambda x: x.terminated or x),
    r"outcome needs .*test_contract.py:\d+": ("outcome", lambda x: np.stack([x])),
    "popmarl.Step": ("step", tuple),
    "from 0 to 1": ("outcome", lambda x: x - 2),
    "must be a scalar": ("statistics", lambda x: {"many": jnp.zeros(2)}),
    "statistic 'bad' must be finite": ("statistics", lambda x: {"bad": jnp.float32(jnp.inf)}),
    "shaping.* must be float32": ("shaping", lambda x: {"left": 0.0, "right": 0.0}),
    "retired.* must be bool": ("retired", lambda x: {"left": jnp.zeros(2), "right": jnp.zeros(3)}),
    "render must give": ("render", lambda x: np.zeros((4, 4))),
}


@pytest.mark.parametrize(("message", "fault"), FAULTS.items(), ids=list(FAULTS))
def test_a_broken_environment_is_caught(message, fault):
    method, spoil = fault
    sound = getattr(Duel, method, lambda *_: None)
    broken = type("Broken", (Duel,), {method: lambda *arguments: spoil(sound(*arguments))})
    with pytest.raises(UserError, match=message):
        check_env(broken(), steps=20)


@pytest.mark.parametrize(
    "actions",
    [Box((1,)), Box((1, 1), 0, 1), Box((1,), 0, 1, "int32"), Box((1,), (0, 0), 1), Box((1,), 1, 1)],
)
def test_continuous_actions_need_one_axis_and_finite_bounds(actions):
    teams = (dataclasses.replace(Tug.teams[0], actions=actions), Tug.teams[1])
    with pytest.raises(UserError, match="one axis and finite bounds"):
        check_env(type("Broken", (Tug,), {"teams": teams})())


@pytest.mark.parametrize(
    ("game", "promise"),
    [
        (Ticker, {"exact_steps": 4}),
        (Ticker, {"exact_steps": 6}),
        (Ticker, {"time_limit": 6}),
        (Ticker, {"time_limit": None}),
        (Relay, {"stays_active": True}),
        (Ticker, {"waits": {"player": 1}}),
        (Ticker, {"waits": {"nobody": 1}}),
    ],
)
def test_a_false_promise_is_caught(game, promise):
    with pytest.raises(UserError, match=f"timing.{min(promise)}"):
        check_env(type("Boasting", (game,), {"timing": Timing(**promise)})(), steps=9)


def test_a_subclass_that_changes_the_rules_inherits_no_promise():
    assert timing_of(type("Renamed", (CartPole,), {})()).stays_active
    assert timing_of(type("Changed", (CartPole,), {"step": None})()) == Timing()
