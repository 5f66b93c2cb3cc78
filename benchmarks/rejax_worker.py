"""rejax on gymnax, with its members under `vmap`, as its own manual trains several seeds."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import rejax
from rejax.networks import DiscretePolicy, DiscreteQNetwork, EpsilonGreedyPolicy
from timing import Play, serve_training
from works import ACTIONS, CONV_HIDDEN, FILTERS, HIDDEN, KERNEL, REPLAY, WORKS, Work

# Under one `vmap` of a whole run these stay unbatched, which keeps rejax's `cond`s cheap.
COUNTERS = (".global_step", "buffer.index", "buffer.full", "_ts.step", ".count")
UPDATES_FROM_REPLAY = 8  # in what counts as a round here


class Torso(nn.Module):
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: Any) -> Any:
        x = self.activate(nn.Conv(FILTERS, (KERNEL, KERNEL), padding="VALID")(x))
        return self.activate(nn.Dense(CONV_HIDDEN)(x.reshape(len(x), -1)))

    def activate(self, x: Any) -> Any:
        return nn.relu(nn.LayerNorm()(x) if self.layer_norm else x)


class Actor(DiscretePolicy):
    def setup(self) -> None:
        self.features, self.action_logits = Torso(), nn.Dense(ACTIONS)


class Critic(nn.Module):
    @nn.compact
    def __call__(self, x: Any) -> Any:
        return nn.Dense(1)(Torso()(x))[:, 0]


class Q(DiscreteQNetwork):
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: Any) -> Any:
        return nn.Dense(ACTIONS)(Torso(self.layer_norm)(x))


def algorithm(work: Work) -> Any:
    settings: dict[str, Any] = {"num_envs": work.num_envs, "total_timesteps": 10**7}
    if work.batch_size:
        settings |= {"batch_size": work.batch_size, "buffer_size": REPLAY, "fill_buffer": 0}
    else:
        settings |= {"num_steps": work.rollout_length, "num_epochs": work.epochs}
        settings |= {"num_minibatches": work.minibatches}
    settings |= {
        "ppo": {"agent_kwargs": {"activation": "relu", "hidden_layer_sizes": HIDDEN}},
        "dqn": {"ddqn": False, "target_update_freq": 4000, "polyak": 0.0},
        "sac": {"hidden_layer_sizes": HIDDEN},
    }.get(work.learner, {})
    env = {"breakout": "Breakout-MinAtar", "pendulum": "Pendulum-v1"}[work.game]
    made = rejax.get_algo(work.learner).create(env=env, **settings)
    if not work.conv:
        return made
    if work.learner == "ppo":
        return made.replace(actor=Actor(ACTIONS, (), nn.relu), critic=Critic())
    return made.replace(agent=EpsilonGreedyPolicy(Q)((), nn.relu, ACTIONS, work.learner == "pqn"))


def training(name: str, members: int) -> tuple[Callable[[], Any], Callable[[Any, int], Any], int]:
    """What makes the first state, what trains it for so many rounds, and the steps of a round."""
    work = WORKS[name]
    made, updates = algorithm(work), UPDATES_FROM_REPLAY if work.batch_size else 1
    key, steps = jax.random.PRNGKey(0), updates * work.num_envs * work.rollout_length * members

    def one_round(_: int, state: Any) -> Any:
        return jax.lax.fori_loop(0, updates, lambda _, x: made.train_iteration(x), state)

    def train(state: Any, rounds: int) -> Any:
        return jax.lax.fori_loop(0, rounds, one_round, state)

    def first(key: Any) -> Any:  # with no weak types, which a step changes
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), made.init_state(key))

    if members == 1:
        return lambda: first(key), train, steps

    def axes(states: Any) -> Any:
        """Each call of `init_state` makes a class of its own, so these are never shared."""
        return jax.tree.map_with_path(
            lambda path, _: None if jax.tree_util.keystr(path).endswith(COUNTERS) else 0, states
        )

    def start() -> Any:
        states = jax.vmap(first)(jax.random.split(key, members))
        return jax.tree.map(lambda x, axis: x[0] if axis is None else x, states, axes(states))

    def train_all(states: Any, rounds: int) -> Any:
        return jax.vmap(train, (axes(states), None), axes(states))(states, rounds)

    return start, train_all, steps


def prepare(name: str, members: int) -> Play:
    start, train, steps = training(name, members)
    state = jax.jit(start)()
    program = jax.jit(train, donate_argnums=0).lower(state, 1).compile()

    def play(rounds: int) -> int:
        nonlocal state
        state = jax.block_until_ready(program(state, rounds))
        return rounds * steps

    return play


if __name__ == "__main__":
    serve_training(prepare)
