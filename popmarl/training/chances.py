"""The chance that a seated player takes each discrete action."""

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.arrays.trees import select
from popmarl.core.experience import Observation, PyTree
from popmarl.core.hooks import implements
from popmarl.learners.mixture import Mixture
from popmarl.learners.protocol import Player, plays_jointly, team_for
from popmarl.spaces.joint_actions import joint_observation
from popmarl.spaces.teams import Actions, MultiDiscrete, idle_action, width
from popmarl.training.acting import Seat


def gives_chances(player: Player) -> bool:
    """If not, they can only be estimated, by counting what it does."""
    player = player.learner if isinstance(player, Mixture) else player
    return player.greedy_by_default or implements(player, Player.probabilities)


def chances(seat: Seat, params: PyTree, memory: PyTree, seen: Observation) -> Array:
    """[..., action], as it plays when it is evaluated. An action's parts follow each other."""
    team, player, seen = seat.team, seat.player, seen._replace(critic_view=None)
    if isinstance(player, Mixture):
        own = Seat(team, player.learner)
        each = jax.lax.map(lambda x: chances(own, x, memory.own, seen), params.policies)
        shares = player.shares(team, params, memory)[..., None, :]
        return (jnp.moveaxis(each, 0, -1) * shares).sum(-1)
    if player.greedy_by_default:
        return _certain(team.actions, seat.act(params, memory, seen, jax.random.key(0)).action)
    if plays_jointly(player, team):
        assert isinstance(team.actions, MultiDiscrete)
        joint = joint_observation(team.actions, seen)
        found = player.probabilities(team_for(player, team), params, memory, joint)
        found, axes = found.reshape(*found.shape[:-1], *team.actions.sizes), team.actions.sizes
        parts = range(-len(axes), 0)
        found = jnp.concatenate([found.sum([x for x in parts if x != part]) for part in parts], -1)
    else:
        found = player.probabilities(team, params, memory, seen)
    return select(seen.active, found, _certain(team.actions, idle_action(team.actions, seen)))


def _certain(actions: Actions, action: Array) -> Array:
    if not isinstance(actions, MultiDiscrete):
        return jax.nn.one_hot(action, width(actions), dtype=jnp.float32)
    parts = enumerate(actions.sizes)
    return jnp.concatenate(
        [jax.nn.one_hot(action[..., n], x, dtype=jnp.float32) for n, x in parts], -1
    )
