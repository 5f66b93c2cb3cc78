"""One game whose values are known in closed form, in several variants that are dealt at random."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from popmarl import Box, Discrete, Observation, Step, Team

HORIZON, DISCOUNT = 5, 0.9
ENDLESS, CLOCKED, CHOICE, ERRAND = range(4)
WORTH = {
    ENDLESS: 10.0,  # reward 1 a step and a constant view, with a time limit: 1 / (1 - γ)
    CLOCKED: 4.0951,  # the same with a visible clock and a termination: (1 - γ⁵) / (1 - γ)
    CHOICE: 1.8,  # a step for nothing, and then a choice in which the good action pays 2
    ERRAND: 2.0,  # that choice, paid only after the agent has been inactive for three steps
}
FORBIDDEN, GOOD = 0, 2
GOOD_NUMBER = 3.0  # of a continuous action from 1 to 5.5


class State(NamedTuple):
    variant: jax.Array
    time: jax.Array
    pay: jax.Array  # [agent]
    broke_rules: jax.Array


@dataclass(frozen=True)
class Probe:
    """`FORBIDDEN` is illegal wherever there is a choice, and would pay far more."""

    continuous: bool = False

    @property
    def teams(self):
        actions = Box((1,), 1.0, 5.5) if self.continuous else Discrete(3)
        return (Team("player", 2, Box((len(WORTH) * (HORIZON + 1),)), actions),)

    def start(self, variant):
        return State(jnp.int32(variant), jnp.int32(0), jnp.zeros(2), jnp.bool(False))

    def reset(self, key):
        return self.start(jax.random.randint(key, (), 0, len(WORTH)))

    def choosing(self, state):
        return jnp.where(
            state.variant == CHOICE, state.time == 1, (state.variant == ERRAND) & (state.time == 0)
        )

    def observe(self, state):
        place = state.variant * (HORIZON + 1) + state.time * (state.variant != ENDLESS)
        view = jnp.tile(jax.nn.one_hot(place, self.teams[0].view.shape[0]), (2, 1))
        legal = jnp.tile(~self.choosing(state) | (jnp.arange(3) != FORBIDDEN), (2, 1))
        active = jnp.full(2, (state.variant != ERRAND) | (state.time == 0))
        return {"player": Observation(view, None if self.continuous else legal, active)}

    def step(self, state, actions, key):
        action, choosing = actions["player"], self.choosing(state)
        if self.continuous:
            pay, broke = (
                2 - (action[:, 0] - GOOD_NUMBER) ** 2 / 2,
                ((action < 1) | (action > 5.5)).any(),
            )
        else:
            pay, broke = jnp.array([100.0, 0, 2])[action], choosing & (action == FORBIDDEN).any()
        pay = jnp.where(choosing, pay, state.pay)
        end = state.time + 1 == jnp.array([HORIZON, HORIZON, 2, 4])[state.variant]
        reward = jnp.where(state.variant < CHOICE, 1.0, end * pay)
        after = State(state.variant, state.time + 1, pay, state.broke_rules | broke)
        cut = state.variant == ENDLESS
        return Step(after, {"player": reward}, end & ~cut, end & cut)

    def statistics(self, state):
        return {"broke_rules": state.broke_rules}


@dataclass(frozen=True)
class Recall:
    """A cue is shown once. Six steps later, two of them inactive, naming it pays 1."""

    teams = (Team("player", 1, Box((3,)), Discrete(2)),)

    def reset(self, key):
        return jax.random.randint(key, (), 0, 2), jnp.int32(0)

    def observe(self, state):
        cue, time = state
        view = jnp.stack([(time == 0) & (cue == 0), (time == 0) & (cue == 1), time == 6])
        active = (time < 2) | (time > 3)
        return {
            "player": Observation(jnp.float32(view[None]), jnp.ones((1, 2), bool), active[None])
        }

    def step(self, state, actions, key):
        cue, time = state
        reward = jnp.float32((time == 6) & (actions["player"] == cue))
        return Step((cue, time + 1), {"player": reward}, time == 6, jnp.bool(False))

    def statistics(self, state):
        return {}
