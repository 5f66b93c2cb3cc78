"""`popmarl.Wrapper`, and subclasses of hide-and-seek."""

import copy
import inspect
import pickle
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import popmarl
from popmarl import Box, Env, Timing, UserError, Wrapper
from popmarl.core.hooks import adapted, implements
from popmarl.envs.hide_and_seek import Quadrant
from popmarl.envs.timing import timing_of
from popmarl.storage.rows import figures
from tests.toys import SMALL_PPO

KEY = jax.random.key(0)
GAME = Quadrant(size=5, preparation_steps=0, seeking_steps=3)
HOOKS = [x for x in vars(Env).values() if inspect.isfunction(x)]


class Plain:
    """Inherits from nothing, and has no optional hook."""

    teams = (popmarl.Team("player", 1, Box((2,)), popmarl.Discrete(3)),)

    def reset(self, key):
        return jnp.float32(0)

    def observe(self, state):
        return {
            "player": self.teams[0].blank_observation(1)._replace(view=state + jnp.ones((1, 2)))
        }

    def step(self, state, actions, key):
        return popmarl.Step(state + 1, {"player": jnp.ones(1)}, state >= 1, jnp.bool(False))


class Paid(Wrapper):
    """Pays `wage` for each step, and shows only the view's first number."""

    def __init__(self, wage: float = 1.0):
        super().__init__(Plain())
        self.wage, self.teams = wage, (replace(self.env.teams[0], view=Box((1,))),)

    def change_rewards(self, state, actions, step):
        return {"player": self.wage * step.rewards["player"]}

    def change_views(self, state, team, seen):
        return seen._replace(view=seen.view[:, :1], active=~seen.active)

    def statistics(self, state):
        return super().statistics(state) | {"steps_taken": state}


@pytest.mark.parametrize("game", [GAME, Plain()], ids=["every hook", "none"])
def test_a_wrapper_has_just_the_hooks_and_attributes_that_its_game_has(game):
    inner, outer = (adapted(Env, x, "it") for x in (game, Wrapper(Wrapper(game))))
    assert [implements(outer, x) for x in HOOKS] == [implements(inner, x) for x in HOOKS]
    assert timing_of(outer) == timing_of(inner)
    for name in inspect.get_annotations(Env).keys() - {"timing"}:
        assert getattr(outer, name) == getattr(inner, name)
    assert inspect.signature(outer.render) == inspect.signature(inner.render)


def test_a_wrapper_can_be_copied_and_passes_on_the_games_own_attributes():
    for wrapper in (copy.deepcopy(Wrapper(GAME)), pickle.loads(pickle.dumps(Wrapper(GAME)))):
        assert (wrapper.env, wrapper.size) == (GAME, 5)


def test_only_a_wrapper_that_replaces_a_rule_drops_the_games_timing():
    @dataclass(frozen=True)
    class Doubled(Wrapper):
        env: Env

        def change_rewards(self, state, actions, step):
            return {name: 2 * x for name, x in step.rewards.items()}

    class Endless(Wrapper):
        def step(self, state, actions, key):
            return super().step(state, actions, key)._replace(terminated=False)

    assert timing_of(Doubled(GAME)).exact_steps == 3
    assert timing_of(Doubled(Endless(GAME))) == Timing()
    (limited := Endless(GAME)).timing = Timing(time_limit=7)
    assert timing_of(limited).time_limit == 7


@pytest.mark.parametrize("rule", ["step", "change_rewards", "change_views"])
def test_a_wrapper_that_changes_a_rule_promises_a_search_nothing(rule):
    game = popmarl.make_env("pgx/tic_tac_toe")
    same, changed = Wrapper(game), type("Changed", (Wrapper,), {rule: lambda *_: None})(game)
    assert (same.perfect_information, bool(same.teams[0].symmetries)) == (True, True)
    assert (changed.perfect_information, changed.teams[0].symmetries) == (False, ())
    assert changed.teams == tuple(game.teams)


def test_a_wrapper_changes_rewards_views_and_statistics_but_not_who_is_active():
    game, state = Paid(wage=3), jnp.float32(4)
    seen = game.observe(state)["player"]
    assert (seen.view.tolist(), seen.active.tolist()) == ([[5]], [True])
    assert game.step(state, {}, KEY).rewards["player"] == 3
    assert game.statistics(state) == {"steps_taken": 4}


@pytest.mark.promise
def test_a_wrapper_that_settings_name_trains_resumes_and_is_evaluated(tmp_path):
    env = {"name": "tests.envs.test_wrapping:Paid", "wage": 2.5}
    config = popmarl.configure(env=env, learner=SMALL_PPO, population=1, steps=40)
    path = popmarl.train(config, tmp_path / "run").path
    run = popmarl.load(path, trust=True).resume(steps=80)
    last = figures(run.metrics()[-1])
    assert (last["episode_return"], last["steps_taken"]) == (5, 2)
    assert run.evaluate(episodes=4)["teams"]["player"]["return_mean"] == 5


@pytest.mark.parametrize("game", ["classic/cartpole", Plain])
def test_a_name_or_a_class_in_place_of_a_game_is_refused(game):
    with pytest.raises(UserError, match=r"Wrapper wraps a game, .* popmarl\.make_env"):
        Wrapper(game)


def test_a_subclass_of_hide_and_seek_changes_its_rewards_and_keeps_its_timing():
    class Lenient(Quadrant):
        def rewards(self, before, after, hidden):
            return super().rewards(before, after, 0 * hidden + after.time - before.time + 6)

    game = Lenient(size=5, preparation_steps=0, seeking_steps=3)
    actions = {team.name: jnp.zeros(team.size, int) for team in game.teams}
    rewards = jax.jit(lambda key: game.step(game.reset(key), actions, key).rewards)(KEY)
    np.testing.assert_array_equal([rewards["hiders"], rewards["seekers"]], [[7, 7], [-7, -7]])
    assert timing_of(game) == timing_of(GAME) != Timing()
