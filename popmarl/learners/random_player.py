"""The player `random`."""

import jax.numpy as jnp
from jax import Array

from popmarl.experience import Choice, Observation, Tree
from popmarl.networks.distributions import Categorical
from popmarl.spaces import Team


class RandomPlayer:
    """Picks uniformly among the legal actions, also when asked to be greedy."""

    def blank_memory(self, team: Team) -> Tree:
        return ()

    def act(
        self,
        team: Team,
        policy: Tree,
        memory: Tree,
        observation: Observation,
        key: Array,
        greedy: bool,
    ) -> Choice:
        legal = observation.legal
        return Choice(Categorical.over_legal(jnp.zeros(legal.shape), legal).sample(key))
