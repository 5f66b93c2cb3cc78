"""`teams.<team>.init_from`: the weights that a team takes over from an earlier run."""

import warnings

import jax
import numpy as np

from popmarl.batching import by_name
from popmarl.errors import UserError, unknown
from popmarl.runs import addresses
from popmarl.runs.config import Config, learner_setting, players
from popmarl.runs.players import seat
from popmarl.runs.stored import code_in, open_config
from popmarl.runs.trained import Trained, weights_in
from popmarl.spaces import Team
from popmarl.training.acting import WEIGHTLESS
from popmarl.training.population import Origin


def origins(config: Config, trust: bool = False) -> dict[str, Origin]:
    """By team. Only the start of a run needs them, so later the earlier run may be gone."""
    found = {}
    for team in config.env.built.teams:
        who = config.teams[team.name].init_from if team.name in config.teams else None
        if who is not None and who not in WEIGHTLESS:
            try:
                found[team.name] = _origin(config, team, who, trust)
            except UserError as error:
                raise UserError(f"In teams.{team.name}.init_from: {error}") from None
    return found


def _origin(config: Config, team: Team, who: str, trust: bool) -> Origin:
    folder, source, member = addresses.parse(who)
    source = source or team.name
    run = Trained(folder, open_config(folder, trust, {}, code_in(config)))
    if source not in players(run.config):
        raise unknown("team", source, players(run.config))
    numbers = range(run.config.population) if member is None else [member]
    weights = [weights_in(run, source, number) for number in numbers]
    _require_fit(config, team, run, source)
    if len(weights) > config.population:
        warnings.warn(
            f"{who} has {len(weights)} members, and the {team.name} take only the first "
            f"{config.population}. Raise population to take all, or name one, as in DIR:team/best.",
            stacklevel=2,
        )
    dealt = [weights[number % len(weights)] for number in range(config.population)]
    return {name: np.stack([own[name] for own in dealt]) for name in weights[0]}


def _require_fit(config: Config, team: Team, run: Trained, source: str) -> None:
    policy = run.policy(source, 0)
    seat(policy, team, None)
    was, now = learner_setting(run.config, source), learner_setting(config, team.name)
    learner = now.built
    shapes = jax.eval_shape(lambda: learner.policy(learner.init(team, jax.random.key(0))))
    layouts = [{n: x.shape for n, x in by_name(p).items()} for p in (policy.params, shapes)]
    networks = [getattr(setting.built, "network", None) for setting in (was, now)]
    if was.name != now.name or networks[0] != networks[1] or layouts[0] != layouts[1]:
        raise UserError(
            f"The weights of {was.name} in {run.path} don't fit this team's learner. Give it the "
            f"name, network and sizes that {run.path / 'config.toml'} has."
        )
