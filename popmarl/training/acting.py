"""A player seated on a team."""

from dataclasses import dataclass

from jax import Array

from popmarl.batching import if_any, select, tile, zeros_of
from popmarl.experience import Choice, Observation, Tree
from popmarl.learners.protocol import Player
from popmarl.spaces import Team


@dataclass(frozen=True)
class Seat:
    team: Team
    player: Player
    greedy: bool = False

    def blank_memory(self, *axes: int) -> Tree:
        """The team's memory at the start of an episode: [*axes, agent]."""
        return tile(self.player.blank_memory(self.team), *axes, self.team.size)

    def act(self, policy: Tree, memory: Tree, observation: Observation, key: Array) -> Choice:
        """Inactive agents keep their memory, and a team that is all inactive costs nothing."""
        observation = observation._replace(critic_view=None)

        def choose() -> Choice:
            return self.player.act(self.team, policy, memory, observation, key, self.greedy)

        choice = if_any(observation.active, choose, zeros_of(choose))
        # An action that is ignored must still be legal, and must not depend on whether the
        # player was asked.
        action = select(observation.active, choice.action, observation.legal.argmax(-1))
        return Choice(action, select(observation.active, choice.memory, memory), choice.notes)
