"""Parallelised Q-networks (PQN). Read `dqn.py` first.

**The idea.** DQN needs replay and a target network to keep Q-learning steady, and both slow it:
it learns from old experience, towards old targets. PQN drops both.

**What PQN changes.** Replay was there because successive steps are much alike. But steps from many
games played side by side are not, so a fresh rollout will do. The target network was there because
raising Q at one state also raises it at the next, which raises the target, without end. *LayerNorm*
rescales each layer's features to a fixed size, which bounds how far that can go.

With whole stretches of fresh play at hand, the target can also look further than one step. The
*λ-return* blends the best guess at the next state with what really followed it:

    Gₜ = rₜ + γ [(1 − λ) max Q(sₜ₊₁, a) + λ Gₜ₊₁].
                          a

With λ = 0 this is Q-learning's target. A larger λ spreads news faster, at the price of counting the
random actions of exploration as if they had been meant. The targets are worked out once, backwards
through the rollout, and the network then takes a few passes of small steps towards them:

    loss = ½ (G − Q(s, a))²

**Memory.** Replay breaks episodes into pieces, but a fresh rollout has each game's steps in order.
So with `memory`, Q can read a GRU's summary of the episode so far. A minibatch is then some whole
games, through which the update plays the GRU again.

**Papers.** Gallici et al., "Simplifying Deep Temporal Difference Learning" (2025); for the return,
Peng and Williams, "Incremental multi-step Q-learning" (1996).
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from popmarl.data_parallel import own, own_games, psum
from popmarl.experience import Choice, Clock, Observation, PyTree, Trajectory
from popmarl.field_types import Count, NonNegative, Positive, Repeats, Share, Size, require_divisor
from popmarl.hyperparameters import Hyperparameters, HyperSpec, per_member
from popmarl.learners import schedules
from popmarl.learners.optimizers import Adam, Optimizer, TrainState, clip_by_global_norm
from popmarl.learners.passes import at_next, next_values
from popmarl.learners.protocol import VALUE_ERRORS, DataParallelLearner
from popmarl.loops import recurrence, scan
from popmarl.networks.distributions import best_action, epsilon_greedy, of_action, without_illegal
from popmarl.networks.heads import RecurrentNetwork
from popmarl.networks.memory import SequenceMask
from popmarl.networks.torsos import Mlp, TorsoSetting
from popmarl.spaces import Discrete, Team, width
from popmarl.trees import select, take


class PolicyParams(NamedTuple):
    params: PyTree
    epsilon: Array


class State(NamedTuple):
    weights: TrainState
    epsilon: Array


class Batch(NamedTuple):
    """Experience, ready for the loss: [time, env, agent]."""

    view: PyTree
    memory: PyTree
    action: Array
    target: Array
    last: Array | None  # only a memory needs it
    valid: Array


@dataclass(frozen=True)
class PQN(DataParallelLearner):
    """Q(λ) over many games at once, with LayerNorm and no replay, for discrete actions."""

    action_spaces = (Discrete,)
    greedy_by_default = True

    # Settings. Sizes are the same for every member.
    num_envs: Count = 64
    rollout_length: Count = 32
    epochs: Repeats = 2  # passes over each rollout
    minibatches: Count = 16  # gradient steps in each pass
    epsilon_steps: Count = 200_000  # over which ε falls from 1
    memory: Size = 0  # the width of the GRU, or 0 for none
    network: TorsoSetting = Mlp()
    optimizer: Optimizer = Adam()
    schedule: schedules.Schedule = "linear"

    # These may differ between members, so the code reads them from `hyper`, never from `self`.
    learning_rate: Annotated[HyperSpec, per_member(NonNegative)] = 5e-4
    discount: Annotated[HyperSpec, per_member(Share)] = 0.99  # γ
    return_lambda: Annotated[HyperSpec, per_member(Share)] = 0.65  # λ
    final_epsilon: Annotated[HyperSpec, per_member(Share)] = 0.05
    max_grad_norm: Annotated[HyperSpec, per_member(Positive)] = 10.0
    reward_scale: Annotated[HyperSpec, per_member(Positive)] = 1.0

    def __post_init__(self) -> None:
        dealt = "num_envs" if self.memory else "rollout_length"
        require_divisor("minibatches", self.minibatches, dealt, getattr(self, dealt))

    def split_sizes(self) -> dict[str, int]:
        return {"num_envs / minibatches": self.num_envs // self.minibatches} if self.memory else {}

    # State

    def q_network(self, team: Team) -> RecurrentNetwork:
        outputs = width(team.actions)
        return RecurrentNetwork(self.network, team.view, outputs, self.memory, layer_norm=True)

    def blank_memory(self, team: Team) -> PyTree:
        return jnp.zeros(self.memory) if self.memory else ()

    def init(self, team: Team, key: Array) -> State:
        seen, memory = team.blank_observation(), self.blank_memory(team)
        params = self.q_network(team).init(key, seen.view, memory)
        return State(TrainState.create(self.optimizer, params), epsilon=jnp.float32(1))

    def policy(self, state: State) -> PolicyParams:
        return PolicyParams(state.weights.params, state.epsilon)

    # Acting

    def q(
        self, team: Team, params: PyTree, seen: Observation, memory: PyTree
    ) -> tuple[Array, PyTree]:
        """Q(s, ·), in which no illegal action can be the largest, and the memory after s."""
        q, memory = self.q_network(team).apply(params, seen.view, memory)
        return without_illegal(q, seen.legal), memory

    def act(
        self,
        team: Team,
        policy: PolicyParams,
        memory: PyTree,
        observation: Observation,
        key: Array,
        greedy: bool,
    ) -> Choice:
        (q, memory), legal = self.q(team, policy.params, observation, memory), observation.legal
        explored = epsilon_greedy(q, legal, policy.epsilon).sample(key)
        # The largest Q is noted, since the target of the step before this one needs it.
        return Choice(best_action(q, legal) if greedy else explored, memory, notes=q.max(-1))

    # The loss

    def loss(self, params: PyTree, team: Team, batch: Batch) -> tuple[Array, dict[str, Array]]:
        """The loss and its diagnostics, each summed over the batch's valid entries."""
        along = None if batch.last is None else SequenceMask(batch.valid, batch.last)
        q, _ = self.q_network(team).apply(params, batch.view, batch.memory, along)
        q = of_action(q, batch.action)
        chex.assert_equal_shape([q, batch.target, batch.valid])
        td_error = jnp.where(batch.valid, batch.target - q, 0.0)
        total = (td_error**2).sum() / 2
        return total, {"q_loss": total, "q": q.sum(where=batch.valid)}

    # The update

    def prepare(
        self, team: Team, params: PyTree, steps: Trajectory, hyper: Hyperparameters
    ) -> Batch:
        def best(after: Observation, seen: Observation, memory: PyTree) -> Array:
            memory = self.q(team, params, seen, memory)[1] if self.memory else ()
            return self.q(team, params, after, memory)[0].max(-1)

        before = (steps.observation, steps.memory) if self.memory else (None, ())
        next_best = next_values(best, steps.notes, (steps.next_observation, *before), steps)
        reward, discount = hyper["reward_scale"] * steps.reward, hyper["discount"] * steps.discount
        # What follows the end of an episode belongs to another, so there only the guess counts.
        lambda_ = jnp.where(steps.last, 0.0, hyper["return_lambda"])
        target = lambda_returns(reward, discount, next_best, lambda_, steps.valid)
        last = steps.last if self.memory else None
        return Batch(steps.observation.view, steps.memory, steps.action, target, last, steps.valid)

    def minibatches_of_steps(self, key: Array) -> Array:
        """Each epoch deals the steps anew: [minibatch, time, env] of indices into [time × env]."""
        times = jnp.tile(jnp.arange(self.rollout_length), (self.epochs, 1))
        times = jax.random.permutation(key, times, axis=1, independent=True)
        # Each game gives other steps, in case all of them are at the same point of an episode.
        games = own(jnp.arange(self.num_envs))
        times = (times.reshape(self.epochs * self.minibatches, -1, 1) + games) % self.rollout_length
        return times * len(games) + jnp.arange(len(games))

    def minibatches_of_games(self, key: Array) -> Array:
        """The same for a memory, which needs all the steps of a game in order."""
        games = jnp.arange(self.num_envs).reshape(self.minibatches, -1)
        games = jax.random.permutation(key, jnp.tile(games, (self.epochs, 1, 1)), 1, True)
        games = own_games(games.reshape(self.epochs * self.minibatches, -1))
        return jnp.arange(self.rollout_length)[:, None] * games.size // self.epochs + games[:, None]

    def update(
        self,
        team: Team,
        state: State,
        trajectory: Trajectory,
        hyper: Hyperparameters,
        clock: Clock,
        key: Array,
    ) -> tuple[State, dict[str, Array]]:
        batch = self.prepare(team, state.weights.params, trajectory, hyper)
        rate = schedules.learning_rate(self.schedule, hyper, clock)
        steps = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), batch)  # [time × env]

        def gradient_step(weights: TrainState, chosen: Array) -> tuple[TrainState, PyTree]:
            minibatch = take(steps, chosen)
            grads, sums = jax.grad(self.loss, has_aux=True)(weights.params, team, minibatch)
            # Where a member has several devices, each has seen only its own games.
            grads, sums, count = psum((grads, sums, minibatch.valid.sum()))
            grads = jax.tree.map(lambda g: g / jnp.maximum(count, 1), grads)
            grads = clip_by_global_norm(grads, hyper["max_grad_norm"])
            stepped = weights.apply_gradients(self.optimizer, grads, rate)
            # With nothing to learn from, momentum alone must not move the policy.
            return select(count > 0, stepped, weights), (sums, count)

        deal = self.minibatches_of_games if self.memory else self.minibatches_of_steps
        weights, (sums, counts) = scan(gradient_step, state.weights, deal(key))

        epsilon = schedules.epsilon(self.epsilon_steps, hyper, clock)
        means = {name: x.sum() / counts.sum() for name, x in sums.items()}
        # Beside the largest Q, for a curriculum.
        errors = jnp.where(trajectory.valid, batch.target - trajectory.notes, 0.0)
        return State(weights, epsilon), means | {"epsilon": epsilon, VALUE_ERRORS: errors}


def lambda_returns(
    reward: Array, discount: Array, next_best: Array, lambda_: Array, valid: Array
) -> Array:
    """G, backwards in time, passing over invalid entries. `lambda_` is λ, and `discount` γ."""
    chex.assert_equal_shape([reward, discount, next_best, lambda_, valid])
    _, has_following = at_next(reward, valid)
    lambda_ = jnp.where(has_following, lambda_, 0.0)  # the rollout's last step has only the guess
    own = reward + discount * (1 - lambda_) * next_best
    return recurrence(
        jnp.where(valid, own, 0.0), jnp.where(valid, discount * lambda_, 1.0), reverse=True
    )
