"""Magnetic PPO, for games in which good play is a mixture of actions. Read `ppo.py` first.

**The problem.** In poker, as in rock-paper-scissors, two policy gradients that play each other
don't settle. Each runs towards whatever beats the other now, overshoots, and is punished in turn.
And the gradient for an action is scaled by its probability, so one that has become rare can't come
back when it starts to pay. Both end on one way of playing, which ties with itself, and which a
third player beats in every game.

**The magnet** adds friction. It is a copy of the policy's network, whose weights are a running mean
of the policy's, and it pulls the policy towards its own probabilities ρ(a|s). The circles become a
spiral. Once the two agree the pull is zero, so it doesn't move the point where the spiral ends.

**The barrier** keeps every action in play, by a weaker pull towards even play, u(a|s). It does move
that point: at a weight b, a player gives away about b in each decision. With much less, the
circles come back. With both, the loss is

    loss = PPO's loss + c_magnet KL(ρ ‖ π) + c_barrier KL(u ‖ π),

where KL(p ‖ q) = Σ p(a) log(p(a) / q(a)) measures how unlike two distributions are. The order
matters. An entropy bonus is −KL(π ‖ u), whose gradient fades as π(a) goes to 0, just when it is
needed. That of KL(u ‖ π) for an action's logit is π(a) − u(a), which doesn't.

**The scale.** Both weights are in units of a typical advantage, so the size of the rewards doesn't
matter. PPO divides each batch's advantages by their own spread. But that shrinks when most games
are ties, and the pulls would fade with it. Here the divisor is the spread over the whole run.

**Papers.** The magnet is from Sokota et al., "A Unified Approach to Reinforcement Learning, Quantal
Response Equilibria, and Two-Player Zero-Sum Games" (2023), whose divergence has the other order, as
in `mmd.py`. The barrier is from Agarwal et al., "On the Theory of Policy Gradient Methods" (2021).
"""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from popmarl.core.experience import Clock, PyTree, Trajectory
from popmarl.core.field_types import Count, NonNegative, Repeats, Share
from popmarl.core.hyperparameters import Hyperparameters, HyperSpec, per_member
from popmarl.learners import schedules
from popmarl.learners.optimizers import Adam, Optimizer, TrainState
from popmarl.learners.ppo import PPO, Batch
from popmarl.learners.running_stats import RunningMeanStd, moments_of
from popmarl.networks.distributions import even_play
from popmarl.networks.memory import SequenceMask
from popmarl.spaces.teams import Team

_TINY = 1e-30
_LONGEST_LAG = 1 / 7  # of a run, by which the magnet may trail the policy


class State(NamedTuple):
    weights: TrainState  # this and the next two are PPO's
    moments: dict[str, PyTree]
    earned: Array
    magnet: PyTree  # the parameters of ρ
    run_errors: Array  # the sum of each update's value loss, which is about its mean of A²
    run_updates: Array  # in that sum


@dataclass(frozen=True)
class MagneticPPO(PPO):
    """PPO with pulls that make self-play settle. The default where teams compete.

    It has all of PPO's settings and diagnostics. It also logs `magnet_loss` and `barrier_loss`: the
    two pulls, each with its weight.
    """

    # PPO's settings that have other defaults here.
    num_envs: Count = 256
    """The games that each member plays side by side."""
    rollout_length: Count = 16
    """The steps of each game between updates."""
    epochs: Repeats = 1
    """The passes over each rollout."""
    minibatches: Count = 2
    """The gradient steps in each pass. It must divide `num_envs`."""
    normalise_rewards: bool = True
    """Divide rewards by the root mean square of their discounted sums, with no clipping."""
    optimizer: Optimizer = Adam(momentum=0.5)
    """It has little momentum, since momentum widens the circles."""
    schedule: schedules.Schedule = "linear"
    """How the learning rate falls over the run."""
    learning_rate: Annotated[HyperSpec, per_member(NonNegative)] = 8e-3
    """The size of the optimiser's steps, at the start."""
    discount: Annotated[HyperSpec, per_member(Share)] = 0.997
    """γ, applied once between an agent's consecutive decisions."""
    gae_lambda: Annotated[HyperSpec, per_member(Share)] = 0.9
    """λ, how far an advantage follows what really happened, and not the critic."""
    entropy_weight: Annotated[HyperSpec, per_member(NonNegative)] = 0.0
    """The weight of the entropy bonus, whose work the barrier does here."""

    # Its own.
    barrier_schedule: schedules.Schedule = "constant"
    """How `barrier_weight` falls over the run."""
    barrier_weight: Annotated[HyperSpec, per_member(NonNegative)] = 0.012
    """c_barrier. Raise it if the policy keeps circling, and lower it if play is too loose."""
    magnet_weight: Annotated[HyperSpec, per_member(NonNegative)] = 0.15
    """c_magnet, the pull towards the magnet, in units of a typical advantage."""
    magnet_rate: Annotated[HyperSpec, per_member(Share)] = 0.005
    """The share of the way to the policy that the magnet moves in each update.

    It moves faster if it would trail by more than a seventh of the run. At the default rate, that
    is in a run of under 1,400 updates.
    """

    optimizer_fields = ("optimizer_state", "run_errors", "run_updates")  # a new run counts its own

    def init(self, team: Team, key: Array) -> Any:
        state = super().init(team, key)
        return State(*state, state.weights.params["actor"], jnp.float32(0), jnp.float32(0))

    def penalties(
        self, team: Team, state: Any, batch: Batch, distribution: PyTree, hyper: Hyperparameters
    ) -> dict[str, Array]:
        seen, along = batch.observation, SequenceMask(batch.valid, batch.last)
        trailing = self.policy(state)._replace(actor=state.magnet)
        magnet, _ = self.distribution(team, trailing, seen, batch.memory, along)
        even = even_play(team.actions, seen.legal)
        return super().penalties(team, state, batch, distribution, hyper) | {
            "magnet_loss": hyper["magnet_weight"] * magnet.kl(distribution),
            "barrier_loss": hyper["barrier_weight"] * even.kl(distribution),
        }

    def scaled_rewards(self, rewards: Array, returns: RunningMeanStd) -> Array:
        """They are not clipped, since a rare large win may be what makes a bet worth it."""
        return rewards / jnp.sqrt(returns.variance + returns.mean**2 + _TINY)

    def scaled_advantages(self, state: Any, advantage: Array, valid: Array) -> Array:
        _, mean, variance = moments_of(advantage, valid)
        usual = (state.run_errors + variance) / (state.run_updates + 1)
        return jnp.where(valid, (advantage - mean) / jnp.sqrt(usual + _TINY), 0.0)

    def update(
        self,
        team: Team,
        state: Any,
        trajectory: Trajectory,
        hyper: Hyperparameters,
        clock: Clock,
        key: Array,
    ) -> tuple[Any, dict[str, Array]]:
        fading = schedules.multiplier(self.barrier_schedule, clock)
        hyper = {**hyper, "barrier_weight": hyper["barrier_weight"] * fading}
        state, diagnostics = super().update(team, state, trajectory, hyper, clock, key)
        actor, error = state.weights.params["actor"], diagnostics["value_loss"]
        # In a short run the magnet must be quicker, or it would hold the policy near its start.
        share_of_run = clock.progress / jnp.maximum(state.run_updates, 1)
        rate = jnp.clip(share_of_run / _LONGEST_LAG, hyper["magnet_rate"], 1)
        state = state._replace(
            magnet=optax.incremental_update(actor, state.magnet, rate),
            run_errors=state.run_errors + jnp.nan_to_num(error),  # NaN if there were no steps
            run_updates=state.run_updates + ~jnp.isnan(error),
        )
        return state, diagnostics
