"""`teams.<team>.init_from`: the weights that a team takes over from an earlier run."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jax import Array

from popmarl.config.plan import Plan, make_plan
from popmarl.errors import UserError, unknown
from popmarl.evaluation.exported import open_policy
from popmarl.evaluation.members import weights_in
from popmarl.evaluation.policy import Policy, is_finite, seat
from popmarl.evaluation.saved_run import SavedRun
from popmarl.learners.ppo import PPO
from popmarl.learners.protocol import Learner, Player
from popmarl.learners.transfer import policy_shapes, policy_sources
from popmarl.networks.torsos import Mlp, view_scale
from popmarl.spaces import Team, boxes_of
from popmarl.storage import player_names
from popmarl.storage.stored_settings import open_config
from popmarl.training.acting import is_baseline
from popmarl.training.population import InitialWeights
from popmarl.trees import by_name


def initial_weights(plan: Plan, trust: bool = False) -> dict[str, InitialWeights]:
    """By team. Only the start of a run needs them, so later the earlier run may be gone."""
    found = {}
    for team in plan.env.teams:
        who = plan.settings.get("teams", {}).get(team.name, {}).get("init_from")
        if who is not None and not is_baseline(who):
            try:
                found[team.name] = _for_team(plan, team, who, trust)
            except UserError as error:
                raise UserError(f"In teams.{team.name}.init_from: {error}") from None
    return found


def _for_team(plan: Plan, team: Team, who: str, trust: bool) -> InitialWeights:
    sources = list(_sources(plan, team, who, trust))
    learner = plan.players[team.name]
    assert isinstance(learner, Learner)
    _require_fit(plan, learner, team, sources[0][0], who)
    if not all(is_finite(policy) for policy, _ in sources[: plan.population]):
        raise UserError(f"{who} has a member that has diverged. Name one, as in DIR:team/best.")
    if len(sources) > plan.population:
        warnings.warn(
            f"{who} has {len(sources)} members, and the {team.name} take only the first "
            f"{plan.population}. Raise population to take all, or name one, as in DIR:team/best.",
            stacklevel=2,
        )
    weights = [own or _weights_from(policy, learner, team) for policy, own in sources]
    dealt = [weights[number % len(weights)] for number in range(plan.population)]
    return {name: np.stack([own[name] for own in dealt]) for name in weights[0]}


def _sources(
    plan: Plan, team: Team, who: str, trust: bool
) -> Iterator[tuple[Policy, dict[str, Array] | None]]:
    """Each policy that `who` names, and for a member all its weights, such as its critic's."""
    if path := player_names.policy_file_for(team.name, who, plan.env):
        yield open_policy(path, trust, {}, plan.code), None
        return
    folder, source, member = player_names.parse(who)
    source = source or team.name
    run = SavedRun(folder, make_plan(open_config(folder, trust, {}, plan.code)))
    if source not in run.plan.players:
        raise unknown("team", source, run.plan.players)
    if not isinstance(run.plan.players[source], Learner):
        raise UserError(f"The {source} of {run.path} have no weights. Name random or scripted.")
    for name in map(str, range(run.plan.population)) if member is None else [member]:
        yield run.policy(source, name), None if "@" in name else weights_in(run, source, name)


def _weights_from(policy: Policy, learner: Learner, team: Team) -> dict[str, Array]:
    parts, copied_from = by_name(policy.params), policy_sources(learner, team)
    if parts.keys() - copied_from.values():
        raise UserError(
            "This learner's policy is not simply a part of its state, so it can't start from one. "
            "Name a member of a run."
        )
    return {weight: parts[part] for weight, part in copied_from.items()}


def _network_of(player: Player, team: Team) -> object:
    """Weights are float32, and so fit whatever precision the products have. They don't fit views
    on another scale."""
    if not isinstance(network := player.network, Mlp):
        return network
    view = player.inputs(team.view) if isinstance(player, PPO) else team.view
    scales = [view_scale(network, box) for box in boxes_of(view)]
    return replace(network, dtype="float32", view_scale=None), scales


def same_network(policy: Policy, learner: Learner, name: str, team: Team) -> bool:
    """Whether the learner, which has that name, can act with the policy's weights."""
    shapes = policy_shapes(learner, team)
    layouts = [{n: x.shape for n, x in by_name(p).items()} for p in (policy.params, shapes)]
    networks = [_network_of(player, team) for player in (policy._player, learner)]
    was = policy._about["learner"]["name"]
    return bool(was == name and networks[0] == networks[1] and layouts[0] == layouts[1])


def _require_fit(plan: Plan, learner: Learner, team: Team, policy: Policy, who: str) -> None:
    seat(policy, team, None)
    if not same_network(policy, learner, plan.learner_settings[team.name]["name"], team):
        was = policy._about["learner"]
        shaping = ("name", "network", "memory", "dueling", "normalise_views", "normalise_rewards")
        raise UserError(
            f"The weights of {was['name']} in {who} don't fit this team's learner. Give it the "
            f"settings that they were trained with: { {k: was[k] for k in shaping if k in was} }."
        )
