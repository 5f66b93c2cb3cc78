"""The five transfer tests, against rewards worked out by hand."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import popmarl
from popmarl.envs.hide_and_seek.board import FAR_AWAY, STRIDE
from popmarl.envs.hide_and_seek.rules import GRAB, LOCK, STAY, WALK
from popmarl.envs.hide_and_seek.transfer.task import Trial

TASKS = ("lock_and_return", "sequential_lock", "blueprint", "shelter", "object_counting")
UP, DOWN, LEFT, RIGHT = range(4)
KEY = jax.random.key(0)


def cells(*places):
    return jnp.array([row * STRIDE + column for row, column in places], jnp.int32)


def set_up(name, agent, boxes, marks=(), secret=(), walls=(), **others):
    env = popmarl.make_env(name)
    world = env.world(jnp.isin(env.board.cells, cells(*walls)), cells(agent)[0], boxes, **others)
    return env, Trial(world, cells(*marks), jnp.array(secret, jnp.int32))


def rewards(env, state, actions):
    step, paid = jax.jit(env.step), []
    for action in actions:
        state, reward, *_ = step(state, {"hiders": jnp.array([action])}, KEY)
        paid.append(float(reward["hiders"][0]))
    return paid


def test_lock_and_return_pays_for_the_way_the_lock_and_every_step_at_the_start():
    env, state = set_up("lock_and_return", (0, 0), cells((0, 3)), marks=[(0, 0)])
    there = [STAY, WALK + RIGHT, WALK + RIGHT, LOCK]
    unlock_and_lock = [GRAB + RIGHT, LOCK]  # which leaves the box a step further away
    back = [WALK + LEFT] * 3 + [STAY]
    expected = [0, 0.5, 0.5, 5 + 1, -5 - 1.5, 5 + 1, 0.5, 0.5, 1.5, 1]
    assert rewards(env, state, there + unlock_and_lock + back) == expected


def test_only_the_next_box_in_the_order_locks():
    boxes = cells((3, 4), (5, 4), (4, 3), (4, 5))
    env, state = set_up("sequential_lock", (4, 4), boxes, secret=[2, 0, 3, 1])
    # Each lock also takes the two steps from that box to the next off the way, or the last one.
    assert rewards(env, state, [STAY] + [LOCK] * 5) == [0, 6, 6, 6, 5.5 + 1, 1]
    state = state._replace(
        world=state.world._replace(layout=state.world.layout._replace(agents=cells((3, 3))))
    )
    assert rewards(env, state, [LOCK]) == [0]  # beside the third and the fourth


def test_no_view_tells_the_order():
    env = popmarl.make_env("sequential_lock")
    keys = jax.random.split(KEY, 500)
    states = jax.jit(jax.vmap(env.reset))(keys)
    assert set(map(tuple, states.secret.tolist())) == set(itertools.permutations(range(4)))
    other, observe = states._replace(secret=3 - states.secret), jax.jit(jax.vmap(env.observe))
    jax.tree.map(np.testing.assert_array_equal, observe(states), observe(other))


def test_a_blueprint_costs_by_distance_and_pays_while_every_site_is_filled():
    sites = jnp.append(cells((1, 3), (7, 7)), FAR_AWAY)
    env, state = set_up("blueprint", (1, 0), cells((1, 1), (7, 7)), doors=sites)
    paid = rewards(env, state, [STAY, GRAB + RIGHT, GRAB + RIGHT, STAY, GRAB + RIGHT])
    assert paid == pytest.approx([-0.05, -0.025, 6, 0, -6.025])


@pytest.mark.parametrize(
    ("boxes", "rays"),
    [([(0, 0)], 31), ([(3, 4)], 23), ([(3, 4), (5, 4)], 14), ([(3, 4), (5, 4), (4, 3), (4, 5)], 0)],
)
def test_a_shelter_costs_by_the_rays_that_reach_the_pillar(boxes, rays):
    """Of 32 rays. A box beside the pillar stops the nine from its side, corners included."""
    env, state = set_up("shelter", (8, 1), cells(*boxes), marks=[(4, 4)], walls=[(4, 4)])
    assert rewards(env, state, [STAY]) == pytest.approx([-0.1 * rays / 32])


def test_counting_needs_memory_and_every_box_shows_its_way():
    answers = []
    for episode in popmarl.rollout("object_counting", policy="scripted", episodes=70):
        views = episode.observations["hiders"].view[:, 0]
        rows = views[:, 25:].reshape(len(views), 6, 16)
        assert not rows[31].any()
        ways = np.sign(rows[..., 9].sum(0))  # the sign of the column offset, while it is shown
        assert ways.all()
        assert episode.actions["hiders"][:, 0].tolist() == [0] * 31 + [(ways < 0).sum()]
        answers.append((ways < 0).sum())
    assert set(answers) == set(range(7))


@pytest.mark.slow
@pytest.mark.parametrize("name", TASKS)
def test_the_script_solves_what_chance_does_not(name, tmp_path):
    script, chance = (
        popmarl.evaluate(name, policy=x, episodes=1000)["stats"]["solved"]
        for x in ("scripted", "random")
    )
    assert script > 0.99
    assert chance == pytest.approx(1 / 7 * (name == "object_counting"), abs=0.035)
    assert popmarl.watch(name, policy="scripted", episodes=1, out=tmp_path / "a.png").exists()
