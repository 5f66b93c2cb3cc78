"""Policies that have left training, and the teams that they can play for."""

import functools
import inspect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from popmarl.arrays.trees import is_key, require_key, stack_on_host, take, tile
from popmarl.arrays.x64 import in_32_bits
from popmarl.config.layering import overlay_component
from popmarl.config.validation import validated
from popmarl.core.errors import UserError
from popmarl.core.experience import Observation, PyTree
from popmarl.core.field_types import Simulations, Table
from popmarl.core.hooks import adapted
from popmarl.envs.conformed import wrap_for_training
from popmarl.envs.model import require_searchable
from popmarl.envs.protocol import Env
from popmarl.learners.mixture import Mixed, Mixture
from popmarl.learners.protocol import Learner, Player, team_for, uses_model
from popmarl.networks.torsos import Entity
from popmarl.policies import onnx
from popmarl.policies.observations import as_memory, as_observation, shapes_of
from popmarl.spaces.teams import Box, Team, View, legal_or_all
from popmarl.storage import files, policy_file
from popmarl.training.acting import Script, Seat, baseline_player, in_game, searched
from popmarl.training.chances import chances, gives_chances

Seen: TypeAlias = Observation | ArrayLike | Sequence[Any] | Mapping[str, Any]


@dataclass(frozen=True)
class _Search:
    simulations: Simulations
    greedy: bool


@dataclass(frozen=True, eq=False)
class Policy:
    """One way of playing for one team: a member's, a snapshot's, or a mixture of those."""

    team: Team = field(repr=False)
    """The team that it was trained for."""
    _player: Player = field(repr=False)
    params: PyTree = field(repr=False)
    """Its weights."""
    _about: Table = field(default_factory=dict, repr=False)  # what an exported file says of it
    name: str = ""
    """Who it is in its run, such as `hiders/3` or `first/mixture`."""
    _greedy: bool | None = field(default=None, repr=False)  # in place of its player's way
    _spars: bool = field(default=False, repr=False)  # an exploiter, who is there to train others

    def act(
        self, observation: Seen, key: Array, memory: PyTree = None, greedy: bool | None = None
    ) -> tuple[Array, PyTree]:
        """The team's actions, and the memory to pass next time. Pass none as an episode starts.

        A bare view, with any leading axes, stands for agents that are free to do anything. It
        works under `jit` and `vmap`.

        A mixture keeps its draw in the memory, so pass that on until the episode ends, and use new
        keys in each episode. Each entry of a batch has its own draw, unless the last leading axis
        is as long as the team, whose agents then share one.
        """
        require_key(key)
        if not (greedy is None or (np.ndim(greedy) == 0 and greedy in (True, False))):
            raise UserError(f"greedy should be True, False or None, but is {greedy!r}.")
        seen, how = self._observation(observation), None if greedy is None else bool(greedy)
        acted: tuple[Array, PyTree] = self._compiled["act"](self.params, seen, memory, key, how)
        return acted

    def search(
        self, env: Any, state: PyTree, key: Array, *, simulations: int = 64, greedy: bool = True
    ) -> Array:
        """The action of the team on turn, [agent], after looking ahead from one state of `env`.

        It works under `jit` and `vmap`. Unless it is `greedy`, good moves get a share of the games.
        """
        require_key(key)
        asked = validated(_Search, {"simulations": simulations, "greedy": greedy}, "")
        compiled = self._compiled
        if compiled.get("env") is not env:
            compiled |= {"search": self._search_in(env), "env": env}
        action: Array = compiled["search"](self.params, state, key, asked)
        return action

    def probabilities(self, observation: Seen, memory: PyTree = None) -> Array:
        """The chance that `act` takes each discrete action, in the layout of `legal`.

        A learner that is greedy by default gives its one action a chance of 1.

        A mixture answers for the policy that its memory has drawn. Without a memory it gives the
        weighted mean, which holds only for an episode's first decision. In a solved game,
        `Run.league` gives the mixture's play in every situation.
        """
        if isinstance(self.team.actions, Box):
            raise UserError("Continuous actions have no probabilities. Draw some with act.")
        seen = self._observation(observation)
        if not gives_chances(self._player):
            raise UserError("This policy's learner has no method `probabilities`. Give it one.")
        found: Array = self._compiled["probabilities"](self.params, seen, memory)
        return found

    def export(self, path: str | Path) -> Path:
        """Write a new file: .safetensors for `popmarl.load_policy`, or .onnx for other programs."""
        if not self._about:
            raise UserError("This player has no weights to export. Name a trained one.")
        _require_finite(self)
        path = export_destination(path)
        if path.suffix.lower() == ".onnx":
            onnx.write(path, self.team, self._player, self.params)
            return path
        learner = self._about["learner"]
        if learner.get("network", {}).get("dtype") == "auto":  # a file leaves nothing open
            learner = overlay_component(learner, {"network.dtype": "float32"})
        policy_file.write(path, self.team, self.params, self._about | {"learner": learner})
        return path

    def __getstate__(self) -> dict[str, Any]:
        """So that it can be sent to another process, also after it has acted."""
        kept = {name: value for name, value in vars(self).items() if name != "_compiled"}
        return kept | {"team": replace(self.team, symmetries=())}  # which may be lambdas

    def _search_in(self, given: Any) -> Any:
        if isinstance(given, str) or inspect.isclass(given):
            raise UserError("search takes the game itself. Make it first, with popmarl.make_env.")
        env = adapted(Env, given, type(given).__name__)  # type: ignore[type-abstract]
        if isinstance(self._player, Mixture):
            raise UserError(
                "A mixture draws one policy for a whole episode, and search sees only one state. "
                'Take one member, as in run.policy(team, "best").'
            )
        if not uses_model(self._player):
            raise UserError("This policy's learner can't search. Call act, or train alphazero.")
        require_searchable(env, "A search", "call act")
        if fault := misfit(self, env.teams[0]):
            raise fault
        search = functools.partial(searched, self._player, self.team)
        game, shapes = wrap_for_training(env), jax.eval_shape(env.reset, jax.random.key(0))

        def action(params: PyTree, state: PyTree, key: Array, asked: _Search) -> Array:
            if jax.tree.map(jnp.shape, state) != jax.tree.map(jnp.shape, shapes):
                raise UserError(
                    "search takes one state of the game, as its reset and step give it. For a "
                    "batch of them, use jax.vmap."
                )
            return search(params, game, state, key, asked.greedy, asked.simulations).action[None]

        return jax.jit(action, static_argnums=3)

    def _observation(self, given: Seen) -> Observation:
        if isinstance(self._player, Script):
            raise UserError("A script reads the game's whole state. Call the game's scripted().")
        return as_observation(self.team, given, functools.partial(_reads, self))

    @functools.cached_property
    def _compiled(self) -> dict[str, Any]:
        _require_finite(self)
        team, player = self.team, self._player

        def ready(seen: Observation, memory: PyTree) -> tuple[PyTree, Observation]:
            blank = tile(player.blank_memory(team_for(player, team)), *seen.active.shape)
            legal = None if seen.legal is None else legal_or_all(team.actions, seen.legal)
            return as_memory(memory, blank), seen._replace(legal=legal)

        @in_32_bits
        def act(params: PyTree, seen: Any, memory: PyTree, key: Array, greedy: bool | None) -> Any:
            return Seat(team, player, greedy).act(params, *ready(seen, memory), key)[:2]

        @in_32_bits
        def probabilities(params: PyTree, seen: Observation, memory: PyTree) -> Array:
            return chances(Seat(team, player), params, *ready(seen, memory))

        return {"act": jax.jit(act, static_argnums=4), "probabilities": jax.jit(probabilities)}


def export_destination(path: str | Path) -> Path:
    kinds = (".safetensors", ".onnx")
    return files.destination(path, "policy.safetensors", replace=False, suffixes=kinds)


def _require_finite(policy: Policy) -> None:
    if not is_finite(policy):
        raise UserError("This member has diverged, so its weights are useless. Name another.")


def _reads(policy: Policy, view: View) -> bool:
    return fits_view(policy.team.view, view, isinstance(policy._player.network, Entity))


def fits_view(trained: View, view: View, any_rows: bool) -> bool:
    """An entity network reads any number of rows. Others need the shape that they trained on."""
    if not (isinstance(trained, Box) and isinstance(view, Box)):
        return bool(shapes_of(view) == shapes_of(trained))
    if not (trained.entities and any_rows):
        return view.shape == trained.shape
    (start, width), shape = trained.entities, view.shape
    return view.entities == (start, width) and len(shape) == 1 and (shape[0] - start) % width == 0


def parts_of(policy: Policy) -> list[tuple[Policy, float]]:
    """A mixture's policies, each with its weight. Any other policy is its own only part."""
    if not isinstance(player := policy._player, Mixture):
        return [(policy, 1.0)]
    about = {key: value for key, value in policy._about.items() if key != "mixture"}
    model = replace(policy, _player=player.learner, _about=about)
    policies, weights = policy.params
    places = np.flatnonzero(weights)
    return [(replace(model, params=take(policies, x)), float(weights[x])) for x in places]


def mixed(weighted: Sequence[tuple[Policy, float]], size: int = 0) -> Policy:
    """The mixture of trained policies that share a learner, with room for at least `size`."""
    parts = [(x, weight * share) for policy, weight in weighted for x, share in parts_of(policy)]
    first = parts[0][0]
    policies, weights = zip(*parts, *[(first, 0.0)] * (size - len(parts)), strict=True)
    assert isinstance(first._player, Learner)
    params = Mixed(stacked(policies), jnp.asarray(np.divide(weights, sum(weights)), jnp.float32))
    about = {key: value for key, value in first._about.items() if key != "member"}
    player, name = Mixture(first._player, len(weights)), f"{first.team.name}/mixture"
    return Policy(first.team, player, params, about | {"mixture": len(weights)}, name)


def of_one_size(policies: Sequence[Policy]) -> list[Policy]:
    """Mixtures get room for as many parts as the largest has, so that they share a player."""
    sizes = {x._player.size for x in policies if isinstance(x._player, Mixture)}
    if len(sizes) < 2:
        return list(policies)
    return [replace(mixed([(x, 1.0)], max(sizes)), name=x.name) for x in policies]


def greedily(policy: Policy) -> Policy:
    """For a match in which only this team takes its best action."""
    return replace(policy, _greedy=True)


def is_finite(policy: Policy) -> bool:
    return all(is_key(x) or np.isfinite(x).all() for x in jax.tree.leaves(policy.params))


Lineup: TypeAlias = dict[str, Sequence[Policy]]
"""By team, the policies that take turns to play for it. One team's policies share a player."""


def baseline_lineup(name: str, env: Env) -> Lineup:
    player = baseline_player(name, env)
    return {team.name: [Policy(team, player, (), name=name)] for team in env.teams}


def without_sparring(side: Sequence[Policy]) -> Sequence[Policy]:
    """Exploiters count only if nobody else was named."""
    return [policy for policy in side if not policy._spars] or side


def standing(lineup: Lineup) -> Lineup:
    """Those who stand for their teams: no exploiter, and nobody who has diverged."""
    kept: Lineup = {}
    for team, side in lineup.items():
        kept[team] = list(filter(is_finite, without_sparring(side)))
        if not kept[team]:
            raise UserError(
                f"Every one of the {team} that was named has diverged: the weights are not "
                "finite. Name others, or train with a lower learning rate."
            )
        if lost := [policy.name for policy in side if not is_finite(policy)]:
            warnings.warn(f"Left out, having diverged: {', '.join(lost)}.", stacklevel=2)
    return kept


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
    return stack_on_host([policy.params for policy in policies])


def matchups(policy: Lineup, against: Lineup) -> dict[str, Lineup]:
    """For each team of `policy`, the lineup in which it meets `against`."""
    return {team: against | {team: side} for team, side in policy.items()}


def misfit(policy: Policy, team: Team) -> UserError | None:
    """Why the policy can't play for that team, whose name and size don't matter."""
    was, readable = policy.team, _reads(policy, team.view)
    for what, trained, here, fits in (
        ("views of shape", shapes_of(was.view), shapes_of(team.view), readable),
        ("the actions", was.actions, team.actions, was.actions == team.actions),
    ):
        if not fits:
            whose = "this game has" if was.name == team.name else f"this game's {team.name} have"
            return UserError(
                f"The {was.name} were trained on {what} {trained}, but {whose} {here}. "
                "Use the game and the env options that they were trained with."
            )
    return None


def seat(policy: Policy, team: Team, greedy: bool | None, env: Env | None = None) -> Seat:
    """Put a policy on any team whose spaces fit. A script needs that team's `env`."""
    if fault := misfit(policy, team):
        raise fault
    player = in_game(policy._player, env) if env else policy._player
    return Seat(team, player, policy._greedy if greedy is None else greedy)
