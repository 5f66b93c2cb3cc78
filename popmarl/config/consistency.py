"""Refuses settings that are each fine alone."""

import dataclasses
import functools
import math
from typing import Any

import jax

from popmarl.config.components import Component, base_class
from popmarl.config.partners import require_learning
from popmarl.config.plan import learner_setting, learners, rounds_in
from popmarl.config.registry import LEARNERS
from popmarl.config.schema import Config
from popmarl.config.sources import MAX_FILE_BYTES
from popmarl.config.validation import validated
from popmarl.core.errors import UserError, unknown
from popmarl.core.field_types import divisors, require_divisor
from popmarl.core.hooks import implements
from popmarl.core.hyperparameters import bounds, check_population
from popmarl.core.text_files import as_size
from popmarl.curricula.buffer import replaying
from popmarl.curricula.curriculum import Learnability
from popmarl.envs.model import require_searchable
from popmarl.envs.protocol import Env
from popmarl.learners.protocol import Learner, is_data_parallel, uses_model
from popmarl.spaces.joint_actions import MAX_COMBINATIONS
from popmarl.spaces.teams import Box, Discrete, MultiDiscrete, Team
from popmarl.training.acting import baseline_player, is_baseline
from popmarl.training.round import steps_per_update

_MAX_ROUNDS = 2**31 - 1
_MAX_ROUND_STRETCH = 64  # how much longer than the longest rollout a round may be


def check_seats(config: Config) -> None:
    """Who plays, and who learns. Intervals can be worked out only after this."""
    env, league = config.env.built, config.league
    for name, learner in learners(config).items():
        if uses_model(learner):
            require_searchable(env, learner_setting(config, name).name, "choose another learner")
            if league.diversity:
                raise UserError("league.diversity can't steer a learner that searches. Remove it.")
    if len(env.teams) == 1 and (league.symmetric or league.fixed):
        key = "league.symmetric" if league.symmetric else "league.fixed"
        raise UserError(f"{key} needs a game of two teams or more, and this has one. Remove it.")
    if len(env.teams) > 1 and config.log.test_every:
        raise UserError(
            "log.test_every needs a game of one team. With rivals, the panel measures progress. "
            "Set league.panel_every instead."
        )
    if league.symmetric:
        _require_symmetric(config)
    for player in league.fixed:
        baseline_player(player, env)
    for name, team in config.teams.items():
        if is_baseline(team.init_from):
            baseline_player(str(team.init_from), env)
            if not team.frozen:
                raise UserError(
                    f"teams.{name}.init_from is {team.init_from}, which has no weights to train. "
                    f"Add teams.{name}.frozen=true."
                )
            if team.learner:
                raise UserError(
                    f"teams.{name}.init_from is {team.init_from}, so teams.{name}.learner can't "
                    "apply. Remove it."
                )
    if not learners(config):
        raise UserError("Every team is frozen, so nobody would learn. Use `popmarl eval` instead.")
    require_learning(config, list(learners(config)))


def check_together(config: Config) -> None:
    for team in config.env.built.teams:
        if team.name not in config.teams or not is_baseline(config.teams[team.name].init_from):
            _require_fit(learner_setting(config, team.name), team)
    _check_sizes(config)
    _check_split(config)
    _check_pbt(config)
    _check_diversity(config)
    _check_curriculum(config)
    if config.shaping_steps and not implements(config.env.built, Env.shaping):
        raise UserError(f"{config.env.name} has no shaped reward. Remove shaping_steps.")
    league = config.league
    intervals = {
        "steps": config.steps,
        "league.snapshot_every": league.snapshot_every,
        "league.panel_every": league.panel_every,
        "pbt.every": config.pbt.every,
    }
    for key, steps in intervals.items():
        if rounds_in(config, steps) > _MAX_ROUNDS:
            raise UserError(f"{key} is more than {_MAX_ROUNDS} rounds. Lower it.")
    try:
        text = config.to_toml()
    except TypeError as error:
        raise UserError(f"An option can't be stored: {error}. Build it in your factory.") from None
    if len(text.encode(errors="replace")) > MAX_FILE_BYTES:
        raise UserError(
            f"The settings are over {as_size(MAX_FILE_BYTES)}, the limit for a stored run. Build "
            "the largest option in your factory."
        )


def _require_symmetric(config: Config) -> None:
    env = config.env.built
    first, *others = env.teams
    for other in others:
        if dataclasses.replace(other, name=first.name) != first or not env.symmetric:
            raise UserError(
                f"league.symmetric needs a game that is the same for every team, but in this one "
                f"{first.name!r} and {other.name!r} differ. Remove it."
            )
        if other.name in config.teams:
            raise UserError(
                f"Under league.symmetric the population of {first.name!r} plays every side, so "
                f"teams.{other.name} can't apply. Set teams.{first.name} instead."
            )


def _require_fit(learner: Component, team: Team) -> None:
    actions, combinations = team.actions, 0
    if isinstance(actions, MultiDiscrete):
        combinations = math.prod(actions.sizes)

    def fits(candidate: Any) -> bool:
        jointly = 0 < combinations <= MAX_COMBINATIONS and Discrete in candidate.action_spaces
        return jointly or isinstance(actions, candidate.action_spaces)

    if not fits(learner.built):
        kind = "continuous" if isinstance(actions, Box) else "discrete"
        why = ""
        if combinations and Discrete in learner.built.action_spaces:
            why = f", with {combinations:,} combinations. Its limit is {MAX_COMBINATIONS:,}"
        able = {name: made for name, made in LEARNERS.built_in.items() if fits(made)}
        others = [
            name for name, made in able.items() if not implements(made, Learner.act_with_model)
        ]
        raise UserError(
            f"{learner.name} can't play the {kind} actions of the team {team.name!r}{why}. "
            f"Choose a learner that can: {', '.join(others)}."
        )


def _check_sizes(config: Config) -> None:
    groups, fixed = config.league.groups or 1, config.league.fixed
    for learner in learners(config).values():
        check_population(learner.hyperparameters, config.population)
        require_divisor("league.groups", groups, "num_envs", learner.num_envs)
    if groups <= len(fixed):
        raise UserError(
            f"Each of league.fixed takes one of the {groups} league.groups, which leaves none for "
            "the matchmaker. Raise league.groups."
        )
    sizes = [steps_per_update(learner) for learner in learners(config).values()]
    if math.lcm(*sizes) > _MAX_ROUND_STRETCH * max(sizes):
        raise UserError(
            f"The teams update every {' and '.join(map(str, sizes))} steps (num_envs × "
            f"rollout_length), and so line up only every {math.lcm(*sizes)}. "
            "Make one a multiple of the other."
        )


def _check_split(config: Config) -> None:
    """Each of a member's devices gets an equal share of every batch, and of every opponent."""
    each, groups = config.devices_per_member, config.league.groups or 1
    if isinstance(config.devices, int) and config.devices % each:
        raise UserError(
            f"devices is {config.devices}, which doesn't divide into members with {each} each. "
            f"Make it a multiple of {each}, or lower devices_per_member."
        )
    sizes: list[tuple[str, int]] = []
    for learner in learners(config).values():
        sizes.append(("num_envs", learner.num_envs))
        sizes += learner.split_sizes().items() if is_data_parallel(learner) else ()
        if len(config.env.built.teams) > 1 or config.partners:
            sizes.append(("num_envs / league.groups", learner.num_envs // groups))
    for name, size in sizes:
        if size % each:
            fitting = max(n for n in divisors(math.gcd(*(x for _, x in sizes))) if n < each)
            raise UserError(
                f"{name} is {size}, which a member's {each} devices can't share equally. Make it "
                f"a multiple of {each}, or set devices_per_member={fitting}."
            )


def _check_diversity(config: Config) -> None:
    if not config.league.diversity:
        return
    if config.population < 2:
        raise UserError(
            "league.diversity needs members to differ from. Set population to 2 or more."
        )
    teams = {team.name: team for team in config.env.built.teams}
    for name, learner in learners(config).items():
        team, lack = teams[name], None
        if not isinstance(team.actions, Discrete):
            lack = "a game with Discrete actions"
        elif not implements(learner, Learner.probabilities):
            lack = "a learner that gives its probabilities, such as ppo"
        elif jax.tree.leaves(jax.eval_shape(functools.partial(learner.blank_memory, team))):
            lack = "a learner without memory, since members judge each other's steps"
        if lack:
            raise UserError(f"league.diversity needs {lack}. Change that, or remove it.")


def _check_curriculum(config: Config) -> None:
    curriculum = config.curriculum.built
    if not curriculum.replay_share:
        return
    sizes = {"levels": curriculum.levels, "replay_share": curriculum.replay_share}
    validated(Learnability, sizes, "curriculum.")
    for learner in learners(config).values():
        if curriculum.needs_value_errors and not implements(learner, Learner.value_errors):
            raise UserError(
                "This curriculum needs value errors, and the learner has no method value_errors. "
                "Set curriculum=learnability, or choose ppo or pqn."
            )
        # Opponents are judged only on new levels, so each needs games of both kinds.
        groups = config.league.groups if len(config.env.built.teams) > 1 or config.partners else 1
        replays = replaying(curriculum, learner.num_envs).reshape(groups or 1, -1)
        if not replays.any() or replays.all(1).any():
            raise UserError(
                f"With curriculum.replay_share = {curriculum.replay_share}, num_envs = "
                f"{learner.num_envs} leaves too few games for both new levels and replays. Raise "
                "num_envs, or set a share nearer to 0.5."
            )


def _check_pbt(config: Config) -> None:
    if config.pbt.enabled and config.population < 2:
        raise UserError("PBT needs members to choose between. Set population to 2 or more.")
    known = {name for learner in learners(config).values() for name in learner.hyperparameters}
    if strays := config.pbt.bounds.keys() - known:
        raise unknown("hyperparameter in pbt.bounds", min(strays), known)
    for learner in learners(config).values():
        if base := base_class(type(learner)):  # which knows the values that it allows
            limits = bounds(learner.hyperparameters, config.pbt.bounds)
            specs = {
                name: {"uniform": limit} for name, limit in limits.items() if hasattr(base, name)
            }
            validated(base, specs, "pbt.bounds.")
