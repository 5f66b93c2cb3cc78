"""Turns steps into decisions, so that learners need know nothing of turns or deaths.

An agent's last decision is held, across rollouts too, and gathers rewards until the agent is
next active or the episode ends. Only then does it become a transition. For a learner that asks
for `team_steps`, all of a team's agents count as deciding whenever one does.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.arrays.loops import recurrence
from popmarl.arrays.trees import select, take
from popmarl.core.experience import Choice, Observation, PyTree, Trajectory


class PendingDecision(NamedTuple):
    """Each agent's last decision: [env, agent]."""

    observation: Observation
    memory: PyTree
    action: Array
    notes: PyTree
    reward: Array
    waiting: Array  # bool: there is a decision, and it is not yet a transition


class Passed(NamedTuple):
    """One step, as a team's agents went through it: [env, agent]."""

    made: PendingDecision  # by those that were active
    reward: Array
    after: Observation  # from before any reset
    deciding: Array  # who decides at the next step, unless the episode has ended
    terminated: Array
    ended: Array  # [env]
    sign: Array | None = None  # of the next value, if the next decision may be a rival's


def deciding(observation: Observation, together: bool) -> Array:
    active = observation.active
    return jnp.broadcast_to(active.any(-1, keepdims=True), active.shape) if together else active


def decision(
    observation: Observation, memory: PyTree, choice: Choice, together: bool = False
) -> PendingDecision:
    """The decisions just made, by the agents that are active, or `together` by their team."""
    no_reward = jnp.zeros(observation.active.shape, jnp.float32)
    waiting = deciding(observation, together)
    return PendingDecision(observation, memory, choice.action, choice.notes, no_reward, waiting)


def step(held: PendingDecision | None, passed: Passed) -> tuple[PendingDecision | None, Trajectory]:
    """Pass one step. In a game where nobody waits nothing is `held`: a step completes its own."""
    if held is None:
        return None, _complete(passed.made._replace(reward=passed.reward), passed)[1]
    held = select(passed.made.waiting, passed.made, held)
    return _complete(held._replace(reward=held.reward + passed.reward), passed)


def step_all(
    held: PendingDecision | None, passed: Passed
) -> tuple[PendingDecision | None, Trajectory]:
    """Pass many steps at once, [time], as `step` would one by one."""
    if held is None:
        return step(None, passed)
    every = jax.tree.map(lambda x, y: jnp.concatenate([x[None], y]), held, passed.made)
    new = every.waiting.at[0].set(True)
    places = jnp.indices(new.shape, sparse=True)
    latest = jax.lax.cummax(jnp.where(new, places[0], 0))[1:]
    pending: PendingDecision = take(every, (latest, *places[1:]))

    earned = recurrence(jnp.concatenate([held.reward[None], passed.reward]), jnp.float32(~new))
    # The step after the last one that completed any decision, before each step.
    closed = jnp.where(passed.deciding | passed.ended[..., None], places[0][1:], -1)
    closed = jax.lax.cummax(jnp.concatenate([jnp.full_like(closed[:1], -1), closed[:-1]]))
    pending = pending._replace(reward=earned[1:], waiting=pending.waiting & (closed < latest))
    pending, transitions = _complete(pending, passed)
    return take(pending, -1), transitions


def _complete(held: PendingDecision, passed: Passed) -> tuple[PendingDecision, Trajectory]:
    """The decisions that still wait after a step, and the transitions that it completes."""
    last = jnp.broadcast_to(passed.ended[..., None], held.reward.shape)
    done = held.waiting & (passed.deciding | last)
    going_on = 1.0 if passed.sign is None else passed.sign
    transition = Trajectory(
        observation=held.observation,
        memory=held.memory,
        action=held.action,
        notes=held.notes,
        reward=held.reward,
        discount=jnp.where(passed.terminated, jnp.float32(0), going_on),
        next_observation=passed.after,
        last=last,
        valid=done,
    )
    return held._replace(waiting=held.waiting & ~done), transition
