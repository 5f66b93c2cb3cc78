"""A mixture draws one policy for an episode."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import popmarl
from popmarl import Box, Discrete, Learner, Observation, Team, UserError
from popmarl.core.hooks import adapted
from popmarl.matches.solved import SolvedGame
from popmarl.policies.policy import Policy, mixed
from tests.policies.test_policy import ECHO
from tests.toys import Counter

KEYS = jax.random.split(jax.random.key(0), 3)
COUNTER = adapted(Learner, Counter(), "Counter")


def habits(team, weights, size=0):
    """Of "always 0", "always 1", and so on."""
    return mixed([(Policy(team, COUNTER, jnp.int32(n)), x) for n, x in enumerate(weights)], size)


@pytest.mark.parametrize("greedy", [False, True])
def test_each_game_draws_by_the_weights_and_keeps_its_draw(greedy):
    policy = habits(Team("a", 1, Box((1,)), Discrete(4)), [0.2, 0.5, 0.3], size=5)
    views = np.zeros((20_000, 1))
    first, memory = policy.act(views, KEYS[0], greedy=greedy)
    second, memory = policy.act(views, KEYS[1], memory, greedy)
    assert np.bincount(first) / len(first) == pytest.approx([0.2, 0.5, 0.3], abs=0.01)
    assert (first == second).all()
    assert (memory.own == 2).all()
    with pytest.raises(UserError, match="no method `probabilities`"):
        policy.probabilities(views)


def test_teammates_share_the_draw_even_if_they_take_turns():
    policy, views = habits(Team("a", 3, Box((1,)), Discrete(2)), [0.5, 0.5]), np.zeros((500, 3, 1))
    first, memory = policy.act(Observation(views, None, [True, True, False]), KEYS[0])
    second, _ = policy.act(Observation(views, None, [False, False, True]), KEYS[1], memory)
    assert 0.4 < first[:, 0].mean() < 0.6
    assert (first[:, 0] == first[:, 1]).all()
    assert (first[:, 0] == second[:, 2]).all()


def test_probabilities_are_the_weighted_mean_at_first_and_then_those_of_the_draw():
    opposite = Policy(ECHO.team, ECHO._player, -ECHO.params)
    policy, views = mixed([(ECHO, 0.75), (opposite, 0.25)]), np.tile([-99, 0, 99], (50, 1))
    assert policy.probabilities(views[0]).tolist() == pytest.approx([0.25, 0, 0.75])
    actions, memory = policy.act(views, KEYS[0])
    assert set(actions.tolist()) == {0, 2}
    assert np.asarray(policy.probabilities(views, memory)) == pytest.approx(np.eye(3)[actions])


def test_a_policy_has_no_say_where_it_never_goes():
    """Only "always pass" is ever raised after passing, and it folds. The mean would call."""
    env = popmarl.make_env("games/kuhn_poker")
    solved = SolvedGame(env, [[habits(team, [0.5, 0.5])] for team in env.teams])
    names = solved.tree.sides[0].names
    betting = dict(zip(names, solved.strategies[0][0, :, 1], strict=True))
    assert (betting["2"], betting["2pb"]) == (0.5, 0)
