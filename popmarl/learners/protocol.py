"""What a learner is. It does not own the loop, so any learner can meet any game and opponent."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from jax import Array

from popmarl.experience import Choice, Clock, Observation, Trajectory, Tree
from popmarl.hyperparameters import Hyperparameters, Spread
from popmarl.spaces import Team


class Player(Protocol):
    """Turns a policy, the arrays needed to act, into actions."""

    def blank_memory(self, team: Team) -> Tree:
        """One agent's memory at the start of an episode; `()` if it has none."""

    def act(
        self,
        team: Team,
        policy: Tree,
        memory: Tree,
        observation: Observation,
        key: Array,
        greedy: bool,
    ) -> Choice:
        """Choose a legal action for every entry of the leading axes, which end in [agent]."""


@runtime_checkable
class Learner(Player, Protocol):
    """A player that improves. Every method is pure, and written for one member.

    These members are optional:

    - `action_spaces`: those of `Discrete` and `Box` that it can play. By default, both.
    - `greedy_by_default`: whether it is greedy when evaluated, and as an opponent. By default not.
    - `updates_per_round`: the fewest that are worth a round of the league's work. By default 1.
    - `experience_fields`: the fields of its state, a NamedTuple, that belong to the member's own
      games, as a replay does. They stay when it takes over other weights, and `policy` can't read
      them. By default the whole state is copied.
    - `probabilities(team, policy, memory, observation)`: of each discrete action, [..., action], as
      `act` draws them. Exact ratings use it; without it, they count what `act` does.
    """

    @property
    def num_envs(self) -> int:
        """How many games a member plays side by side."""

    @property
    def rollout_length(self) -> int:
        """How many steps each game takes between updates."""

    @property
    def hyperparameters(self) -> Mapping[str, Spread]:
        """The settings that may differ between members. `update` gets the member's values."""

    def init(self, team: Team, key: Array) -> Tree:
        """The state of a member that has learned nothing."""

    def policy(self, state: Tree) -> Tree:
        """The part of the state that `act` needs. Only this is shared with opponents."""

    def update(
        self,
        team: Team,
        state: Tree,
        trajectory: Trajectory,
        hyper: Hyperparameters,
        clock: Clock,
        key: Array,
    ) -> tuple[Tree, dict[str, Array]]:
        """The new state, and scalar diagnostics, in which NaN stands for no data."""
