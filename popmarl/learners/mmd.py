"""Magnetic mirror descent (MMD). Read `ppo.py` first.

**The problem.** In poker, as in rock-paper-scissors, good play is a mixture of actions. Two policy
gradients that play each other don't settle on it. Each runs towards whatever beats the other now,
overshoots, and is punished in turn, so they circle the equilibrium for ever. Only their *average*
over time comes near it, which is why PPO needs a league's mixture.

**The idea.** Add friction. Pull the policy towards a reference policy ρ, the *magnet*, and the
circles become a spiral that ends at one point. In each state, an update chooses

    π_new = argmax  E[A(s, a)]  −  α KL(π ‖ ρ)  −  (1/η) KL(π ‖ π_old),
               π    a~π

where A is the advantage, and KL the Kullback-Leibler divergence, which measures how unlike two
distributions are. The last term alone is *mirror descent*: it keeps a step short, as PPO's clipping
does, and η is the step's size. The middle one is the magnet's pull, and α is its *temperature*. For
a table of probabilities this has the solution

    π_new(a) ∝ [π_old(a) ρ(a)^(αη) exp(η A(a))]^(1 / (1 + αη)).

A network takes a few gradient steps on the same objective instead. With the ratio
r = π(a|s) / π_old(a|s), and a critic V that gives A as it does in PPO:

    loss = −r A + α KL(π ‖ ρ) + (1/η) KL(π ‖ π_old) + c_value (V − (A + V_old))².

**Where the spiral ends.** With a uniform magnet, its pull is an entropy bonus of weight α. The
players then settle where each plays an action with a probability ∝ exp(Q / α). That is a *quantal
response equilibrium*, and it is a Nash equilibrium only as α goes to 0, where the friction is gone
too. So there are two ways to get there. Lower α slowly, with `temperature_schedule`. Or keep α, and
let the magnet trail behind the policy, at `magnet_rate`: once the two agree, the pull is zero, and
nothing is left to bias the answer. Here the magnet is a copy of the network, which starts out
uniform, and whose weights are a running mean of the policy's.

α is in the units of the reward, so advantages are not standardised as they are in PPO.

**Paper.** Sokota et al., "A Unified Approach to Reinforcement Learning, Quantal Response
Equilibria, and Two-Player Zero-Sum Games" (2023).
"""

import functools
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from popmarl.data_parallel import own_games, psum
from popmarl.experience import Choice, Clock, Observation, PyTree, Trajectory
from popmarl.field_types import Count, NonNegative, Positive, Repeats, Share, require_divisor
from popmarl.hyperparameters import Hyperparameters, HyperSpec, per_member
from popmarl.learners import schedules
from popmarl.learners.optimizers import Adam, Optimizer, TrainState, clip_by_global_norm
from popmarl.learners.passes import next_values, sum_over_time, values_over_time, without_idle_start
from popmarl.learners.protocol import DataParallelLearner
from popmarl.loops import recurrence, scan
from popmarl.networks.heads import Actor, Network
from popmarl.networks.torsos import Mlp, TorsoSetting
from popmarl.spaces import Discrete, MultiDiscrete, Team
from popmarl.trees import select


class State(NamedTuple):
    weights: TrainState  # "actor" and "critic"
    magnet: PyTree  # the parameters of ρ


class Batch(NamedTuple):
    """Experience, ready for the loss: [time, env, agent]."""

    observation: Observation
    action: Array
    old: PyTree  # π_old(·|s)
    advantage: Array
    value_target: Array
    valid: Array


@dataclass(frozen=True)
class MMD(DataParallelLearner):
    """Magnetic mirror descent, whose last policy nears an equilibrium. For discrete actions."""

    action_spaces = (Discrete, MultiDiscrete)

    # Settings. Sizes are the same for every member.
    num_envs: Count = 64
    rollout_length: Count = 128
    epochs: Repeats = 2  # passes over each rollout
    minibatches: Count = 8  # gradient steps in each pass
    network: TorsoSetting = Mlp()
    optimizer: Optimizer = Adam()
    schedule: schedules.Schedule = "linear"  # of the learning rate
    temperature_schedule: schedules.Schedule = "constant"

    # These may differ between members, so the code reads them from `hyper`, never from `self`.
    learning_rate: Annotated[HyperSpec, per_member(NonNegative)] = 1e-3
    discount: Annotated[HyperSpec, per_member(Share)] = 0.99  # γ
    gae_lambda: Annotated[HyperSpec, per_member(Share)] = 0.95  # λ
    temperature: Annotated[HyperSpec, per_member(NonNegative)] = 0.1  # α
    step_size: Annotated[HyperSpec, per_member(Positive)] = 1.0  # η
    magnet_rate: Annotated[HyperSpec, per_member(Share)] = 0.01  # with 0, it stays uniform
    value_weight: Annotated[HyperSpec, per_member(NonNegative)] = 0.5  # c_value
    max_grad_norm: Annotated[HyperSpec, per_member(Positive)] = 0.5
    reward_scale: Annotated[HyperSpec, per_member(Positive)] = 1.0

    def __post_init__(self) -> None:
        require_divisor("minibatches", self.minibatches, "num_envs", self.num_envs)

    def split_sizes(self) -> dict[str, int]:
        return {"num_envs / minibatches": self.num_envs // self.minibatches}

    # State

    def actor(self, team: Team) -> Actor:
        return Actor(self.network, team.view, team.actions)

    def critic(self, team: Team) -> Network:
        return Network(self.network, team.widest_view, 1)

    def init(self, team: Team, key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        seen = team.blank_observation()
        params = {
            "actor": self.actor(team).init(actor_key, seen.view, seen.legal),
            "critic": self.critic(team).init(critic_key, seen.widest_view),
        }
        return State(TrainState.create(self.optimizer, params), magnet=params["actor"])

    def policy(self, state: State) -> PyTree:
        return state.weights.params["actor"]

    # Acting

    def distribution(self, team: Team, actor: PyTree, seen: Observation) -> PyTree:
        """π(·|s), or with the magnet's parameters ρ(·|s)."""
        return self.actor(team).apply(actor, seen.view, seen.legal)[0]

    def value(self, team: Team, params: PyTree, seen: Observation) -> Array:
        """V(s)."""
        return self.critic(team).apply(params["critic"], seen.widest_view)[..., 0]

    def probabilities(self, team: Team, policy: PyTree, memory: PyTree, seen: Observation) -> Array:
        return jnp.exp(self.distribution(team, policy, seen).log_probs)

    def act(
        self,
        team: Team,
        policy: PyTree,
        memory: PyTree,
        observation: Observation,
        key: Array,
        greedy: bool,
    ) -> Choice:
        distribution = self.distribution(team, policy, observation)
        action = distribution.mode() if greedy else distribution.sample(key)
        return Choice(action, notes=distribution)

    # The loss

    def loss(
        self, params: PyTree, team: Team, magnet: PyTree, batch: Batch, hyper: Hyperparameters
    ) -> tuple[Array, dict[str, Array]]:
        """The loss and its diagnostics, each summed over the batch's valid entries."""
        seen = batch.observation
        policy = self.distribution(team, params["actor"], seen)
        log_ratio = policy.log_prob(batch.action) - batch.old.log_prob(batch.action)
        ratio = jnp.exp(jnp.where(batch.valid, log_ratio, 0.0))  # else padding could overflow
        chex.assert_equal_shape([ratio, batch.advantage, batch.value_target, batch.valid])
        terms = {
            "policy_loss": -ratio * batch.advantage,
            "magnet_kl": policy.kl(self.distribution(team, magnet, seen)),
            "kl": policy.kl(batch.old),
            "value_loss": (self.value(team, params, seen) - batch.value_target) ** 2,
            "entropy": policy.entropy(),
        }
        sums = {name: x.sum(where=batch.valid) for name, x in terms.items()}
        pulls = hyper["temperature"] * sums["magnet_kl"] + sums["kl"] / hyper["step_size"]
        return sums["policy_loss"] + pulls + hyper["value_weight"] * sums["value_loss"], sums

    # The update

    def prepare(
        self, team: Team, params: PyTree, steps: Trajectory, hyper: Hyperparameters
    ) -> Batch:
        """Each action's advantage, by generalised advantage estimation: Aₜ = δₜ + γλ Aₜ₊₁."""
        critic = functools.partial(self.value, team, params)
        value = values_over_time(critic, (steps.observation,), steps.valid)
        next_value = next_values(critic, value, (steps.next_observation,), steps)
        discount = hyper["discount"] * steps.discount
        td_error = hyper["reward_scale"] * steps.reward + discount * next_value - value
        decay = jnp.where(steps.last, 0.0, discount * hyper["gae_lambda"])
        # An invalid entry adds nothing, and passes on all that follows it.
        added, kept = jnp.where(steps.valid, td_error, 0.0), jnp.where(steps.valid, decay, 1.0)
        advantage = recurrence(added, kept, reverse=True)
        target = advantage + value
        return Batch(steps.observation, steps.action, steps.notes, advantage, target, steps.valid)

    def update(
        self,
        team: Team,
        state: State,
        trajectory: Trajectory,
        hyper: Hyperparameters,
        clock: Clock,
        key: Array,
    ) -> tuple[State, dict[str, Array]]:
        batch = self.prepare(team, state.weights.params, without_idle_start(trajectory), hyper)
        rate = schedules.learning_rate(self.schedule, hyper, clock)
        cooling = schedules.multiplier(self.temperature_schedule, clock)
        hyper = {**hyper, "temperature": hyper["temperature"] * cooling}

        def gradient_step(weights: TrainState, games: Array) -> tuple[TrainState, PyTree]:
            def gradient(part: Batch) -> PyTree:
                return jax.grad(self.loss, has_aux=True)(
                    weights.params, team, state.magnet, part, hyper
                )

            minibatch = jax.tree.map(lambda x: x[:, games], batch)
            grads, sums = sum_over_time(gradient, minibatch, minibatch.valid)
            # Where a member has several devices, each has seen only its own games.
            grads, sums, count = psum((grads, sums, minibatch.valid.sum()))
            grads = jax.tree.map(lambda g: g / jnp.maximum(count, 1), grads)
            grads = clip_by_global_norm(grads, hyper["max_grad_norm"])
            stepped = weights.apply_gradients(self.optimizer, grads, rate)
            # With nothing to learn from, momentum alone must not move the policy.
            return select(count > 0, stepped, weights), (sums, count)

        # Each epoch deals the games into minibatches anew: a row each, by shuffling every column.
        games = jnp.arange(self.num_envs).reshape(self.minibatches, -1)
        games = jax.random.permutation(key, jnp.tile(games, (self.epochs, 1, 1)), 1, True)
        minibatches = own_games(games.reshape(self.epochs * self.minibatches, -1))
        weights, (sums, counts) = scan(gradient_step, state.weights, minibatches)

        actor = weights.params["actor"]
        magnet = optax.incremental_update(actor, state.magnet, hyper["magnet_rate"])
        return State(weights, magnet), {name: x.sum() / counts.sum() for name, x in sums.items()}
