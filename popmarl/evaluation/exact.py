"""What policies do in a small game, read from their networks instead of from sampled games."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.envs.games.tree import Decisions, Solvable
from popmarl.envs.wrapper import Conformed
from popmarl.evaluation.policy import Policy, batches
from popmarl.experience import Observation, PyTree
from popmarl.hooks import implements
from popmarl.learners.protocol import Player
from popmarl.training.acting import Seat
from popmarl.trees import take
from popmarl.tuning import full_precision

_SAMPLES = 1 << 16  # of a player that doesn't give its probabilities


def strategies(env: Solvable, decisions: Decisions, policies: Sequence[Policy]) -> np.ndarray:
    """Each policy's probabilities, as it would be evaluated: [policy, situation, action]."""
    found = np.zeros((len(policies), len(decisions.situations), decisions.actions))
    for seat, places, params in batches(policies):
        read = functools.partial(_strategy, env, decisions, seat)
        each = jax.jit(lambda x, read=read: jax.lax.map(lambda one: read(one[0]), x))
        found[places] = each((params, np.array(places)))
    return np.asarray(found / found.sum(-1, keepdims=True))


@full_precision("strategy")
def _strategy(env: Solvable, decisions: Decisions, seat: Seat, params: PyTree) -> Array:
    """The situations go by depth, since each needs the memory after the one that led to it."""
    game = Conformed(env)

    def read(situation: tuple[PyTree, PyTree]) -> tuple[Array, PyTree]:
        state, memory = situation
        seen = seat.shown(state, game.observe(state))
        after = seat.act(params, memory, seen, jax.random.key(0)).memory
        return _probabilities(seat, params, memory, seen, decisions.actions), after

    rows = jnp.zeros((len(decisions.situations), decisions.actions))
    memories = seat.blank_memory(1 + len(rows))  # at the start, and then after each situation
    for level in decisions.levels:
        own = [decisions.situations[index] for index in level]
        states = jax.tree.map(lambda *x: jnp.asarray(np.stack(x)), *(x.state for x in own))
        inputs = (states, take(memories, np.array([-(-x.after // decisions.actions) for x in own])))
        found, after = jax.lax.map(read, inputs, batch_size=1 if _is_sampled(seat) else len(own))
        rows = rows.at[level].set(found)
        memories = jax.tree.map(lambda x, y, at=level: x.at[1 + at].set(y), memories, after)
    return rows


def _is_sampled(seat: Seat) -> bool:
    return not (seat.player.greedy_by_default or implements(seat.player, Player.probabilities))


def _probabilities(
    seat: Seat, params: PyTree, memory: PyTree, seen: Observation, size: int
) -> Array:
    player, greedy = seat.player, seat.player.greedy_by_default
    if implements(player, Player.probabilities) and not greedy:
        seen = seen._replace(critic_view=None)
        return jnp.asarray(take(player.probabilities(seat.team, params, memory, seen), 0))
    keys = jax.random.split(jax.random.key(0), 1 if greedy else _SAMPLES)
    actions = jax.vmap(lambda key: seat.act(params, memory, seen, key).action[0])(keys)
    return jnp.bincount(actions, length=size) / len(keys)
