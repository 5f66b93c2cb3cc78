"""From a `Plan` to the pure rounds that it describes."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp

from popmarl.config.plan import Plan
from popmarl.envs.partners import WithPartners
from popmarl.envs.protocol import Env
from popmarl.envs.random_side import RandomSide
from popmarl.envs.wrapper import wrap_for_training
from popmarl.experience import PyTree
from popmarl.learners.protocol import Learner
from popmarl.learners.transfer import policy_shapes
from popmarl.runtime import devices
from popmarl.training.acting import Seat, in_game
from popmarl.training.league_evaluation import LeagueEvaluation
from popmarl.training.match import Match
from popmarl.training.matching import Matching
from popmarl.training.population import Frozen, InitialWeights, Population
from popmarl.training.rollout import Rollout
from popmarl.training.round import Rounds, steps_per_update
from popmarl.training.sharding import Sharding
from popmarl.trees import tile


def make_rounds(
    plan: Plan,
    weights: Mapping[str, InitialWeights] | None = None,
    pool: PyTree = None,
    *,
    seeds: int = 1,
    own_device: bool = False,
    copies: int = 1,
) -> Rounds:
    """The initial `weights`, by team, and a frozen `pool`'s policies matter only to `init`, and
    not to the shapes of its result.

    The devices are laid out for so many `seeds` at once. For shapes, `own_device` puts the rounds
    on one device of this process, whatever the settings. `copies` repeats that device, to imitate a
    mesh of that size.
    """
    league = plan.league
    env = wrap_for_training(training_env(plan))
    if own_device:
        chosen, split = jax.local_devices()[:1] * copies, min(plan.devices_per_member, copies)
    else:
        split = plan.devices_per_member
        chosen = devices.choose(plan.devices, plan.population, seeds, split)
    sharding = Sharding(plan.population, chosen, plan.deterministic, plan.tuning, seeds, split)
    seats = [Seat(team, plan.players[team.name]) for team in env.teams]

    populations: dict[str, Population | Frozen] = {}
    for side, seat in enumerate(seats[: league.sides if league else 1]):
        team, initial = seat.team, (weights or {}).get(seat.team.name, {})
        learner = plan.learners.get(team.name)
        if learner is None:
            assert league
            slots = len(league.rivals) * league.slots
            populations[team.name] = Frozen(side, team, seat.player, initial, slots)
            continue
        rollout = _rollout(plan, env, side, learner)
        matching = Matching(side, league, plan.partners if rollout.partner else None)
        populations[team.name] = Population(
            side,
            rollout.seat.team,
            learner,
            initial,
            rollout,
            updates=plan.round_steps // steps_per_update(learner),
            horizon=plan.horizon,
            shaping_steps=plan.shaping_steps,
            pbt=plan.pbt.get(team.name),
            matching=matching,
            diversity=(plan.diversity, plan.population) if plan.diversity else None,
        )
    match = Match(env, seats)
    evaluator = LeagueEvaluation(match, league, plan.evaluation, sharding) if league else None
    return Rounds(populations, evaluator, sharding, plan.twins, plan.solo, _pool(plan, pool))


def training_env(plan: Plan, team: str | None = None) -> Env:
    """The game with its seats as training deals them: in one team's games, or in the panel's."""
    env = RandomSide(plan.env) if plan.league and plan.league.symmetric else plan.env
    if (partners := plan.partners) and partners.team == team:
        return WithPartners(env, partners.team, partners.seats)
    return env


def _rollout(plan: Plan, env: Env, side: int, learner: Learner) -> Rollout:
    """A member explores in its own games. As an opponent it plays as it would be evaluated."""
    players, partner, league = list(plan.players.values()), None, plan.league
    groups = league.groups if league else 1
    if plan.partners and plan.partner and plan.partners.team == env.teams[side].name:
        game, groups = training_env(plan, plan.partners.team), plan.partners.groups
        env, players = wrap_for_training(game), [in_game(x, game) for x in players]
        partner = Seat(env.teams[-1], in_game(plan.partner, game))
    seats = list(map(Seat, env.teams, players))
    exploring, rivals = (
        Seat(env.teams[side], learner, greedy=False),
        (*seats[side + 1 :], *seats[:side]),
    )
    sizes = (learner.num_envs, learner.rollout_length, groups)
    return Rollout(env, exploring, rivals, league, *sizes, partner, plan.curriculum)


def _pool(plan: Plan, policies: PyTree) -> Callable[[], PyTree] | None:
    if not (partners := plan.partners) or partners.pool != "frozen":
        return None

    def blank() -> PyTree:
        team = next(x for x in plan.env.teams if x.name == partners.team)
        shapes = policy_shapes(plan.partner, team) if isinstance(plan.partner, Learner) else ()
        return tile(jax.tree.map(jnp.zeros_like, shapes), partners.slots)

    return blank if policies is None else lambda: policies
