"""Pictures reach our networks between 0 and 1."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from popmarl import Box, Discrete, Team
from popmarl.learners.ppo import PPO
from popmarl.networks.heads import Actor, Network
from popmarl.networks.torsos import Conv, Mlp, view_scale

BYTES = Box((2,), 0, 255, "uint8")
WHITE_AND_GREY = np.array([255, 51], np.uint8)


@pytest.mark.parametrize(
    ("space", "scale"),
    [
        (Box((8, 8, 3), 0, 255, "uint8"), 255),
        (Box((8, 8, 3), dtype="uint8"), 255),
        (Box((8, 8), 0, 255), 255),
        (Box((9,), 0, 2, "uint8"), 2),
        (Box((8, 8, 3), 0, 1, "uint8"), 1),
        (Box((5, 4, 26), dtype="uint8"), 1),  # Overcooked's flags and counts
        (Box((4,), -3e38, 3e38), 1),
    ],
)
def test_the_scale_follows_what_the_game_declares(space, scale):
    assert view_scale(Mlp(), space) == scale


def inputs_of(network, *arguments):
    """With no hidden layer, a head of ones on its diagonal shows them."""
    head = {"kernel": np.eye(network.outputs), "bias": np.zeros(network.outputs)}
    return jax.jit(network.apply)({"params": {"head": head}}, *arguments)


def test_a_picture_is_scaled_and_an_action_beside_it_is_not():
    found = inputs_of(Network(Mlp(hidden=()), BYTES, 3), WHITE_AND_GREY, np.array([0.5]))
    np.testing.assert_allclose(found, [1, 0.2, 0.5], rtol=1e-6)


def test_an_actor_scales_it_too():
    weights = {"params": {"head": {"kernel": np.eye(2), "bias": np.zeros(2)}}}
    found = jax.jit(Actor(Mlp(hidden=()), BYTES, Discrete(2)).apply)(weights, WHITE_AND_GREY, None)
    assert np.diff(found[0].log_probs) == pytest.approx(0.2 - 1)


class Untouched(nn.Module):
    def __call__(self, views):
        return views


@pytest.mark.parametrize("torso", [Mlp(hidden=(), view_scale=1), Untouched()])
def test_a_scale_of_one_and_a_users_torso_get_it_as_it_is(torso):
    assert inputs_of(Network(torso, BYTES, 2), WHITE_AND_GREY).tolist() == [255, 51]


def test_a_picture_that_is_normalised_is_not_scaled_again():
    ppo, team = PPO(normalise_views=True), Team("player", 1, BYTES, Discrete(2))
    assert {view_scale(ppo.network, x.view) for x in (ppo.actor(team), ppo.critic(team))} == {1}


def test_padded_convolutions_and_residual_blocks_agree_with_xlas_own():
    torso = Conv(hidden=(), channels=(5,), padding=True, residual_blocks=1)
    boards, network = (
        jax.random.normal(jax.random.key(0), (2, 2, 7, 3)),
        Network(torso, Box((2, 7, 3)), 1),
    )
    params = jax.jit(network.init)(jax.random.key(1), boards)
    layers = params["params"]

    def convolved(x, name):
        kernel = layers[name]["kernel"].reshape(3, 3, x.shape[-1], -1)
        return jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    x = jax.nn.relu(convolved(boards, "Dense_0"))
    x = jax.nn.relu(x + convolved(jax.nn.relu(convolved(x, "Dense_1")), "Dense_2"))
    expected = x.reshape(2, -1) @ layers["head"]["kernel"]
    np.testing.assert_allclose(jax.jit(network.apply)(params, boards), expected, atol=1e-5)
