"""Policies that have left training, and the teams that they can play for."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from popmarl.config.layering import overlay_component
from popmarl.envs.protocol import Env
from popmarl.errors import UserError
from popmarl.experience import Observation, PyTree
from popmarl.field_types import Table
from popmarl.learners.protocol import Player, team_for
from popmarl.networks.torsos import Entity
from popmarl.spaces import Box, Team, View, by_part, leading_axes, with_mask
from popmarl.storage import files, policy_file
from popmarl.training.acting import Seat, baseline_player, in_game
from popmarl.trees import is_key, require_key, tile
from popmarl.x64 import narrowed


@dataclass(frozen=True, eq=False)
class Policy:
    """One member's way of playing for one team."""

    team: Team
    _player: Player = field(repr=False)
    params: PyTree = field(repr=False)
    _about: Table = field(default_factory=dict, repr=False)  # what an exported file says of it
    _greedy: bool | None = field(default=None, repr=False)  # in place of its player's way

    def act(
        self,
        observation: Observation | ArrayLike | Mapping[str, Any],
        key: Array,
        memory: PyTree = None,
        greedy: bool | None = None,
    ) -> tuple[Array, PyTree]:
        """The team's actions, and the memory to pass next time. Pass none as an episode starts.

        A bare view, with any leading axes, stands for agents that are free to do anything.
        """
        require_key(key)
        acted: tuple[Array, PyTree] = self._compiled(self.params, observation, key, memory, greedy)
        return acted

    def export(self, path: str | Path) -> Path:
        """Write a new safetensors file, which `popmarl.load_policy` opens."""
        if not self._about:
            raise UserError("This player has no weights to export. Name a trained one.")
        if not is_finite(self):
            raise UserError("This member has diverged, so its weights are useless. Name another.")
        path = files.destination(path, "policy.safetensors", replace=False)
        learner = self._about["learner"]
        if learner.get("network", {}).get("dtype") == "auto":  # a file leaves nothing open
            learner = overlay_component(learner, {"network.dtype": "float32"})
        policy_file.write(path, self.team, self.params, self._about | {"learner": learner})
        return path

    def __getstate__(self) -> dict[str, Any]:
        """So that it can be sent to another process, also after it has acted."""
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    @functools.cached_property
    def _compiled(self) -> Any:
        def act(
            params: PyTree, seen: Any, key: Array, memory: PyTree, greedy: bool | None
        ) -> PyTree:
            seen = narrowed(_as_observation(self, seen))
            if memory is None:
                blank = self._player.blank_memory(team_for(self._player, self.team))
                memory = tile(blank, *seen.active.shape)
            return Seat(self.team, self._player, greedy).act(params, memory, seen, key)[:2]

        return jax.jit(act, static_argnums=4)


def _as_observation(policy: Policy, seen: Any) -> Observation:
    team = policy.team
    if isinstance(seen, dict) and (isinstance(team.view, Box) or seen.keys() != team.view.keys()):
        parts = "" if isinstance(team.view, Box) else f" Its view has {', '.join(team.view)}."
        raise UserError(
            f"A policy takes its own team's observation. Pass seen[{team.name!r}].{parts}"
        )
    try:
        view = seen.view if isinstance(seen, Observation) else seen
        view = by_part(lambda _, part: jnp.asarray(part), team.view, view)
    except (TypeError, ValueError, KeyError):
        raise UserError(
            f"A policy takes an Observation or views of the shape {_shapes(team.view)}, and this "
            f"{type(seen).__name__} is neither. Pass the view alone."
        ) from None
    leading = leading_axes(team.view, view)
    found = by_part(lambda box, x: replace(box, shape=x.shape[len(leading) :]), team.view, view)
    if not _reads(policy, found):
        raise UserError(
            f"The policy needs views that end in the shape {_shapes(team.view)}, not "
            f"{jax.tree.map(jnp.shape, view)}."
        )
    if isinstance(seen, Observation):
        return with_mask(team.actions, seen)
    return team.blank_observation(*leading)._replace(view=view)


def _shapes(view: View) -> Any:
    return by_part(lambda box: box.shape, view)


def _reads(policy: Policy, view: View) -> bool:
    """An entity network reads any number of rows. Others need the shape that they trained on."""
    trained = policy.team.view
    if not (isinstance(trained, Box) and isinstance(view, Box)):
        return bool(_shapes(view) == _shapes(trained))
    if not (trained.entities and isinstance(policy._player.network, Entity)):
        return view.shape == trained.shape
    (start, width), shape = trained.entities, view.shape
    return view.entities == (start, width) and len(shape) == 1 and (shape[0] - start) % width == 0


def greedily(policy: Policy) -> Policy:
    """For a match in which only this team takes its best action."""
    return replace(policy, _greedy=True)


def is_finite(policy: Policy) -> bool:
    return all(is_key(x) or np.isfinite(x).all() for x in jax.tree.leaves(policy.params))


Lineup: TypeAlias = dict[str, Sequence[Policy]]
"""By team, the policies that take turns to play for it. One team's policies share a player."""


def baseline_lineup(name: str, env: Env) -> Lineup:
    return {team.name: [Policy(team, baseline_player(name, env), ())] for team in env.teams}


def group_equal(items: Sequence[object]) -> list[list[int]]:
    """The places of equal items, which need not be hashable, in the order in which they appear."""
    groups: dict[int, list[int]] = {}
    for place, item in enumerate(items):
        groups.setdefault(items.index(item), []).append(place)
    return list(groups.values())


def batches(policies: Sequence[Policy]) -> Iterator[tuple[Seat, list[int], PyTree]]:
    """One team's policies, by player: a seat, their places, and their parameters, [policy]."""
    for places in group_equal([policy._player for policy in policies]):
        first = policies[places[0]]
        yield Seat(first.team, first._player), places, stacked([policies[p] for p in places])


def stacked(policies: Sequence[Policy]) -> PyTree:
    """The parameters of policies that share a player: [policy]."""
    return jax.tree.map(lambda *x: jnp.stack(x), *(policy.params for policy in policies))


def matchups(policy: Lineup, against: Lineup) -> dict[str, Lineup]:
    """For each team of `policy`, the lineup in which it meets `against`."""
    return {team: against | {team: side} for team, side in policy.items()}


def misfit(policy: Policy, team: Team) -> UserError | None:
    """Why the policy can't play for that team, whose name and size don't matter."""
    was, readable = policy.team, _reads(policy, team.view)
    for what, trained, here, fits in (
        ("views of shape", _shapes(was.view), _shapes(team.view), readable),
        ("the actions", was.actions, team.actions, was.actions == team.actions),
    ):
        if not fits:
            whose = "this game has" if was.name == team.name else f"this game's {team.name} have"
            return UserError(
                f"The {was.name} were trained on {what} {trained}, but {whose} {here}. "
                "Use the game and the env options that they were trained with."
            )
    return None


def players_for(team: Team, lineup: Lineup) -> Sequence[Policy]:
    """Those of the team's own name, or else the first whose spaces fit."""
    if team.name in lineup:
        return lineup[team.name]
    faults = [misfit(side[0], team) for side in lineup.values()]
    if faults[0] and all(faults):
        raise faults[0]
    return list(lineup.values())[faults.index(None)]


def seat(policy: Policy, team: Team, greedy: bool | None, env: Env | None = None) -> Seat:
    """Put a policy on any team whose spaces fit. A script needs that team's `env`."""
    if fault := misfit(policy, team):
        raise fault
    player = in_game(policy._player, env) if env else policy._player
    return Seat(team, player, policy._greedy if greedy is None else greedy)
