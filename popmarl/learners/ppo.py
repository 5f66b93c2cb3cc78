"""Proximal policy optimisation (PPO).

**The idea.** A *policy* π(a|s) gives each action a probability. Play with it for a while. Then
make the actions that turned out better than expected more likely, and the others less likely.
Repeat.

**Better than expected.** A second network, the *critic* V(s), estimates the discounted return
r₀ + γr₁ + γ²r₂ + … that follows a state. One step of experience surprises it by

    δₜ = rₜ + γ V(sₜ₊₁) − V(sₜ).

An action's *advantage* adds up the surprises that came after it:

    Aₜ = δₜ + γλ Aₜ₊₁.

With λ = 0 this trusts the critic after one step, which is steady but as wrong as the critic.
With λ = 1 it is the return that really followed, minus V(sₜ): unbiased, but noisy.

The critic is needed only for learning, so it may see what the agent cannot. In hide-and-seek it
knows where the hidden opponents are, and so is less often surprised by luck.

**What PPO changes.** The plain policy gradient takes one step along A ∇log π(a|s), and must then
discard its experience, which came from a policy that no longer exists. PPO takes several steps
on the same experience. It weighs each action by the ratio ρ = π(a|s) / π_old(a|s), and maximises

    min(ρ A, clip(ρ, 1 − ε, 1 + ε) A).

At ρ = 1 the gradient of this is the plain policy gradient. Once a probability has moved by more
than ε in the direction that A asks for, the gradient is zero, so the policy stays near the one
that gathered the experience. The whole loss also fits the critic to A + V_old, and rewards the
entropy H, which keeps the policy trying things:

    loss = −min(ρ A, clip(ρ) A) + c_value (V − (A + V_old))² − c_entropy H(π).

**Papers.** Schulman et al., "Proximal Policy Optimization Algorithms" (2017), and for the
advantage, "High-Dimensional Continuous Control Using Generalized Advantage Estimation" (2015).
"""

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from popmarl.batching import select
from popmarl.experience import Choice, Observation, Trajectory, Tree
from popmarl.hyperparameters import Hyperparameters, Spread, declared, per_member
from popmarl.learners.optimizers import OptimizerName, make_optimizer
from popmarl.learners.passes import sum_over_time, values_along
from popmarl.networks.distributions import Categorical
from popmarl.networks.torsos import Network
from popmarl.settings import Count, NonNegative, Positive, Share, require_divisor
from popmarl.spaces import Team

_ACTOR_GAIN = 0.01  # small first logits, so that the policy starts out nearly uniform
_TINY = 1e-8


class State(NamedTuple):
    params: dict[str, Tree]  # "actor" and "critic"
    optimizer: optax.OptState


class Batch(NamedTuple):
    """Experience, ready for the loss: [time, env, agent]."""

    observation: Observation
    action: Array
    old_log_prob: Array
    advantage: Array
    value_target: Array
    valid: Array


@dataclass(frozen=True)
class PPO:
    """Proximal policy optimisation, with a critic that may see more than the policy."""

    # Settings. Sizes are the same for every member.
    num_envs: Count = 64
    rollout_length: Count = 128
    epochs: Count = 4  # passes over each rollout
    minibatches: Count = 8  # gradient steps in each pass
    optimizer: OptimizerName = "adam"
    network: Network = field(default_factory=Network)

    # These may differ between members, so the code reads them from `hyper`, never from `self`.
    learning_rate: Annotated[Spread, per_member(NonNegative)] = 3e-4
    discount: Annotated[Spread, per_member(Share)] = 0.99  # γ
    gae_lambda: Annotated[Spread, per_member(Share)] = 0.95  # λ
    clip: Annotated[Spread, per_member(Positive)] = 0.2  # ε
    value_weight: Annotated[Spread, per_member(NonNegative)] = 0.5  # c_value
    entropy_weight: Annotated[Spread, per_member(NonNegative)] = 0.01  # c_entropy
    max_grad_norm: Annotated[Spread, per_member(Positive)] = 0.5
    reward_scale: Annotated[Spread, per_member(Positive)] = 1.0  # keeps the critic's targets small

    def __post_init__(self) -> None:
        require_divisor("minibatches", self.minibatches, "num_envs", self.num_envs)

    @property
    def hyperparameters(self) -> dict[str, Spread]:
        return declared(self)

    # State

    def actor(self, team: Team) -> nn.Module:
        return self.network.build(team.view.shape, team.actions.size, _ACTOR_GAIN)

    def critic(self, team: Team) -> nn.Module:
        return self.network.build((team.critic_view or team.view).shape, outputs=1, gain=1.0)

    def init(self, team: Team, key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        observation = team.blank_observation()
        params = {
            "actor": self.actor(team).init(actor_key, observation.view),
            "critic": self.critic(team).init(critic_key, observation.widest_view),
        }
        return State(params, make_optimizer(self.optimizer).init(params))

    def policy(self, state: State) -> Tree:
        return state.params["actor"]

    def blank_memory(self, team: Team) -> Tree:
        return ()

    # Acting

    def distribution(self, team: Team, policy: Tree, observation: Observation) -> Categorical:
        """π(·|s)."""
        logits = jnp.asarray(self.actor(team).apply(policy, observation.view))
        return Categorical.over_legal(logits, observation.legal)

    def value(self, team: Team, params: Tree, observation: Observation) -> Array:
        """V(s)."""
        values = self.critic(team).apply(params["critic"], observation.widest_view)
        return jnp.asarray(values)[..., 0]

    def act(
        self,
        team: Team,
        policy: Tree,
        memory: Tree,
        observation: Observation,
        key: Array,
        greedy: bool,
    ) -> Choice:
        distribution = self.distribution(team, policy, observation)
        action = distribution.mode() if greedy else distribution.sample(key)
        return Choice(action, memory, notes=distribution.log_prob(action))  # log π_old, for ρ

    # The loss

    def loss(
        self, team: Team, params: Tree, batch: Batch, hyper: Hyperparameters
    ) -> tuple[Array, dict[str, Array]]:
        """The loss and its diagnostics, each summed over the batch's valid entries."""
        distribution = self.distribution(team, params["actor"], batch.observation)
        log_ratio = distribution.log_prob(batch.action) - batch.old_log_prob
        log_ratio = jnp.where(batch.valid, log_ratio, 0.0)  # else padding could overflow below
        ratio = jnp.exp(log_ratio)
        clipped = jnp.clip(ratio, 1 - hyper["clip"], 1 + hyper["clip"])
        policy_loss = -jnp.minimum(ratio * batch.advantage, clipped * batch.advantage)
        value_loss = (self.value(team, params, batch.observation) - batch.value_target) ** 2
        entropy = distribution.entropy()

        loss = policy_loss + hyper["value_weight"] * value_loss - hyper["entropy_weight"] * entropy
        diagnostics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": ratio - 1 - log_ratio,  # its mean estimates how far π has moved from π_old
            "clipped": (ratio != clipped).astype(jnp.float32),
        }
        sums = {name: x.sum(where=batch.valid) for name, x in diagnostics.items()}
        return loss.sum(where=batch.valid), sums

    # The update

    def prepare(self, team: Team, params: Tree, steps: Trajectory, hyper: Hyperparameters) -> Batch:
        """Judge every action with the critic as it stands."""
        value, next_value = values_along(lambda seen: self.value(team, params, seen), steps)
        discount = hyper["discount"] * steps.discount
        # A termination has no future, and its discount is 0. A time limit only stops the watching:
        # the next value still counts, but the surprises after it belong to another episode.
        surprise = hyper["reward_scale"] * steps.reward + discount * next_value - value
        decay = jnp.where(steps.last, 0.0, discount * hyper["gae_lambda"])
        advantage = advantages(surprise, decay, steps.valid)
        return Batch(
            observation=steps.observation,
            action=steps.action,
            old_log_prob=steps.notes,
            advantage=standardise(advantage, steps.valid),
            value_target=advantage + value,
            valid=steps.valid,
        )

    def update(
        self, team: Team, state: State, trajectory: Trajectory, hyper: Hyperparameters, key: Array
    ) -> tuple[State, dict[str, Array]]:
        batch = self.prepare(team, state.params, trajectory, hyper)
        optimizer = make_optimizer(self.optimizer, hyper["learning_rate"], hyper["max_grad_norm"])
        gradient = jax.grad(self.loss, argnums=1, has_aux=True)

        def descend(state: State, games: Array) -> tuple[State, dict[str, Array]]:
            minibatch = jax.tree.map(lambda x: x[:, games], batch)
            grads, sums = sum_over_time(
                lambda part: gradient(team, state.params, part, hyper), minibatch, minibatch.valid
            )
            count = minibatch.valid.sum()
            grads = jax.tree.map(lambda g: g / jnp.maximum(count, 1), grads)
            changes, optimizer_state = optimizer.update(grads, state.optimizer, state.params)
            stepped = State(optax.apply_updates(state.params, changes), optimizer_state)
            # With nothing to learn from, momentum alone must not move the policy.
            return select(count > 0, stepped, state), sums

        # Each epoch deals the games into minibatches anew.
        games = jnp.tile(jnp.arange(self.num_envs), (self.epochs, 1))
        games = jax.random.permutation(key, games, axis=1, independent=True)
        minibatches = games.reshape(self.epochs * self.minibatches, -1)
        state, sums = jax.lax.scan(descend, state, minibatches)
        seen = self.epochs * batch.valid.sum()
        return state, {name: x.sum() / seen for name, x in sums.items()}


def advantages(surprise: Array, decay: Array, valid: Array) -> Array:
    """Aₜ = δₜ + γλ Aₜ₊₁, backwards in time, passing over invalid entries. `decay` is γλ."""
    chex.assert_equal_shape([surprise, decay, valid])

    def look_back(later: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        surprise, decay, valid = step
        advantage = jnp.where(valid, surprise + decay * later, later)
        return advantage, advantage

    none_yet = jnp.zeros_like(surprise[0])
    return jax.lax.scan(look_back, none_yet, (surprise, decay, valid), reverse=True)[1]


def standardise(advantage: Array, valid: Array) -> Array:
    """Mean 0 and spread 1, so that the size of a step doesn't depend on the size of rewards."""
    scaled = (advantage - advantage.mean(where=valid)) / (advantage.std(where=valid) + _TINY)
    return jnp.where(valid, scaled, 0.0)
