"""The player `random`."""

from jax import Array

from popmarl.experience import Choice, Observation, Tree
from popmarl.spaces import Team, random_action


class RandomPlayer:
    """Picks uniformly among the legal actions, also when asked to be greedy."""

    def blank_memory(self, team: Team) -> Tree:
        return ()

    def probabilities(self, team: Team, policy: Tree, memory: Tree, seen: Observation) -> Array:
        assert seen.legal is not None
        return seen.legal / seen.legal.sum(-1, keepdims=True)

    def act(
        self,
        team: Team,
        policy: Tree,
        memory: Tree,
        observation: Observation,
        key: Array,
        greedy: bool,
    ) -> Choice:
        return Choice(random_action(team.actions, observation, key))
