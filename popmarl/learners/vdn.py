"""Q-learning for teams: independent Q-learning (IQL), and value decomposition (VDN).

Read `pqn.py` first.

**The problem.** In IQL each agent runs Q-learning as if it were alone, and all share one network.
When the team earns a reward, each takes the whole credit, the idle one too. A single Q over the
*joint* action (a₁, …, aₙ) would know who helped. But five agents with ten actions have 100,000
joint ones to search, and in play each agent sees only its own view oᵢ.

**The idea.** VDN writes the team's value as a sum, with a term for each agent:

    Q(s, a₁, …, aₙ) = Q₁(o₁, a₁) + … + Qₙ(oₙ, aₙ).

A sum is largest when each term is. So every agent can choose alone, and together they take the
best joint action. The maximum in the target is as cheap.

**What VDN changes.** Only the sum is trained, towards one λ-return G of the team's reward:

    loss = ½ (G − Σᵢ Qᵢ(oᵢ, aᵢ))².

No agent is told its share. The gradient finds it, since a term can explain only what its own view
and action foretell. So Qᵢ is no longer a return, and is called a *utility*.

**Turns and deaths.** The team decides at every step in which any of its agents does, and the sum
is over those. A unit that dies leaves the sum, and what its teammates earn later still reaches its
last action, through the target.

**The limit.** In a sum, what one agent's action is worth can't depend on another's. `qmix.py` goes
on from here.

**Papers.** Sunehag et al., "Value-Decomposition Networks For Cooperative Multi-Agent Learning"
(2017); for IQL, Tan, "Multi-Agent Reinforcement Learning: Independent vs. Cooperative Agents"
(1993). Gallici et al. (2025) joined VDN with PQN.
"""

from dataclasses import dataclass
from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array

from popmarl.core.experience import Observation, PyTree, Trajectory
from popmarl.core.hyperparameters import Hyperparameters
from popmarl.learners.passes import next_values, values_over_time
from popmarl.learners.pqn import PQN, State, lambda_returns
from popmarl.networks.distributions import of_action
from popmarl.networks.memory import SequenceMask
from popmarl.spaces.teams import Team


class TeamBatch(NamedTuple):
    """Experience, ready for the loss."""

    observation: Observation  # [time, env, agent], as are the next two
    memory: PyTree
    action: Array
    target: Array  # [time, env], as are the next two
    last: Array
    valid: Array
    steps: Trajectory | None  # for a subclass's `extra_loss`


@dataclass(frozen=True)
class IQL(PQN):
    """Independent Q-learning: PQN for each agent of a team, with one shared network.

    It has PQN's settings and diagnostics, and learns from each agent's own reward.
    """


@dataclass(frozen=True)
class VDN(PQN):
    """Value decomposition: PQN for a team, whose value is the sum of its agents'.

    It has PQN's settings and diagnostics, and `q` is the team's. The team's reward is the mean of
    its agents'. Unlike the paper's, it has no replay buffer and no target network.
    """

    team_steps = True

    def mix(self, team: Team, params: PyTree, utilities: Array, seen: Observation) -> Array:
        """The team's Q, from its agents' utilities, [..., agent]."""
        return utilities.sum(-1, where=seen.active)

    # The loss

    def loss(  # type: ignore[override]
        self, params: PyTree, team: Team, batch: TeamBatch, hyper: Hyperparameters
    ) -> tuple[Array, dict[str, Array]]:
        """The loss and its diagnostics, each summed over the team's valid steps."""
        seen, valid, last = batch.observation, batch.valid[..., None], batch.last[..., None]
        # An agent's memory moves on when it acts, and is wiped when the episode ends.
        moves = valid & (seen.active | last)
        along = SequenceMask(moves, moves & last) if self.memory else None
        q, _ = self.q_network(team).apply(params, seen.view, batch.memory, along)
        extra = self._extra_losses(team, params, batch.steps, q, hyper)
        q = self.mix(team, params, of_action(q, batch.action), seen)
        chex.assert_equal_shape([q, batch.target, batch.valid])
        td_error = jnp.where(batch.valid, batch.target - q, 0.0)
        losses = {"q_loss": (td_error**2).sum() / 2}
        acted = valid & seen.active
        each = acted / jnp.maximum(acted.sum(-1, keepdims=True), 1)  # a mean over those who acted
        losses |= {name: (each * x).sum(where=acted) for name, x in extra.items()}
        return jnp.asarray(sum(losses.values())), losses | {"q": q.sum(where=batch.valid)}

    # The update

    def best_values(self, team: Team, params: PyTree, steps: Trajectory) -> Array:
        """The team's largest Q at each step, from the largest utilities that its agents noted."""

        def mixed(utilities: Array, seen: Observation) -> Array:
            return self.mix(team, params, utilities, seen)

        return values_over_time(mixed, (steps.notes, steps.observation), steps.valid[..., 0])

    def prepare(  # type: ignore[override]
        self, team: Team, state: State, steps: Trajectory, hyper: Hyperparameters
    ) -> TeamBatch:
        params = state.weights.params

        def best(after: Observation, seen: Observation, memory: PyTree) -> Array:
            return self.mix(team, params, self.best_after(team, params, after, seen, memory), after)

        rewarded = self._with_extra_reward(team, params, steps, hyper)
        reward = jnp.where(steps.observation.active, rewarded.reward, steps.reward)
        rewarded = steps._replace(reward=reward)  # a subclass's bonus is for those who acted
        steps = self.as_seen(state, rewarded)
        # The agents' entries agree, but for their rewards, and for who is still in the game.
        whole = steps._replace(
            reward=steps.reward.mean(-1),
            discount=steps.discount.max(-1),
            last=steps.last[..., 0],
            valid=steps.valid[..., 0],
        )
        # A time limit may fall while nobody is on turn. Those who acted last then stand in, since
        # their utilities add up to the team's value. If they are out, all who are left do.
        active, left = steps.next_observation.active, steps.discount > 0
        for stand_ins in (steps.observation.active & left, left):
            active = jnp.where(active.any(-1, keepdims=True), active, stand_ins)
        after = steps.next_observation._replace(active=active)

        known = self.best_values(team, params, steps)
        next_best = next_values(best, known, (after, steps.observation, steps.memory), whole)
        reward, discount = hyper["reward_scale"] * whole.reward, hyper["discount"] * whole.discount
        lambda_ = jnp.where(whole.last, 0.0, hyper["return_lambda"])
        return TeamBatch(
            observation=steps.observation._replace(legal=None),
            memory=steps.memory,
            action=steps.action,
            target=lambda_returns(reward, discount, next_best, lambda_, whole.valid),
            last=whole.last,
            valid=whole.valid,
            steps=self._for_extra_loss(rewarded),
        )

    def value_errors(
        self, team: Team, state: State, trajectory: Trajectory, hyper: Hyperparameters
    ) -> Array:
        """The team's G, less its largest Q, for each of its agents."""
        target = self.prepare(team, state, trajectory, hyper).target
        best = self.best_values(team, state.weights.params, self.as_seen(state, trajectory))
        return jnp.where(trajectory.valid, (target - best)[..., None], 0.0)
