"""Policies that have left training, and the teams that they can play for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from popmarl.batching import tile
from popmarl.envs.protocol import Env
from popmarl.errors import UserError
from popmarl.experience import Observation, Tree
from popmarl.learners.protocol import Player
from popmarl.spaces import Team
from popmarl.training.acting import Seat, weightless


@dataclass(frozen=True, eq=False)
class Policy:
    """One member's way of playing for one team."""

    team: Team
    _player: Player = field(repr=False)
    params: Tree = field(repr=False)

    def act(
        self, observation: Observation, key: Array, memory: Tree = None, greedy: bool | None = None
    ) -> tuple[Array, Tree]:
        """The team's actions, and the memory to pass next time. Pass none as an episode starts."""
        if memory is None:
            memory = tile(self._player.blank_memory(self.team), *observation.active.shape)
        seat = Seat(self.team, self._player, greedy)
        action, memory, _ = seat.act(self.params, memory, observation, key)
        return action, memory


Lineup: TypeAlias = dict[str, Sequence[Policy]]
"""By team, the policies that take turns to play for it. One team's policies share a player."""


def weightless_lineup(name: str, env: Env) -> Lineup:
    return {team.name: [Policy(team, weightless(name, env), ())] for team in env.teams}


def alike(items: Sequence[object]) -> list[list[int]]:
    """The places of equal items, which need not be hashable, in the order in which they appear."""
    groups: dict[int, list[int]] = {}
    for place, item in enumerate(items):
        groups.setdefault(items.index(item), []).append(place)
    return list(groups.values())


def batches(policies: Sequence[Policy]) -> Iterator[tuple[Seat, list[int], Tree]]:
    """One team's policies, by player: a seat, their places, and their parameters, [policy]."""
    for places in alike([policy._player for policy in policies]):
        first = policies[places[0]]
        params = jax.tree.map(lambda *x: jnp.stack(x), *(policies[p].params for p in places))
        yield Seat(first.team, first._player), places, params


def matchups(policy: Lineup, against: Lineup) -> dict[str, Lineup]:
    """For each team of `policy`, the lineup in which it meets `against`."""
    return {team: against | {team: side} for team, side in policy.items()}


def seat(policy: Policy, team: Team, greedy: bool | None) -> Seat:
    """Put a policy on a team of another environment, or of the one it was trained in."""
    for what, trained, here in (
        ("views of shape", policy.team.view.shape, team.view.shape),
        ("the actions", policy.team.actions, team.actions),
    ):
        if trained != here:
            raise UserError(
                f"The {team.name} were trained on {what} {trained}, but this game has {here}. "
                "Use the env options that they were trained with."
            )
    return Seat(team, policy._player, greedy)
