"""From a `Plan` to the pure rounds that it describes."""

from collections.abc import Mapping

import jax

from popmarl.config.plan import Plan
from popmarl.envs.random_side import RandomSide
from popmarl.envs.wrapper import wrap_for_training
from popmarl.runtime import devices
from popmarl.training.acting import Seat
from popmarl.training.league_evaluation import LeagueEvaluation
from popmarl.training.match import Match
from popmarl.training.population import Frozen, InitialWeights, Population
from popmarl.training.rollout import Rollout
from popmarl.training.round import Rounds, steps_per_update
from popmarl.training.sharding import Sharding


def make_rounds(
    plan: Plan,
    weights: Mapping[str, InitialWeights] | None = None,
    *,
    seeds: int = 1,
    own_device: bool = False,
    copies: int = 1,
) -> Rounds:
    """The initial `weights`, by team, matter only to `init`, and not to the shapes of its result.

    The devices are laid out for so many `seeds` at once. For shapes, `own_device` puts the rounds
    on one device of this process, whatever the settings. `copies` repeats that device, to imitate a
    mesh of that size.
    """
    league = plan.league
    env = wrap_for_training(RandomSide(plan.env) if league and league.symmetric else plan.env)
    if own_device:
        chosen, split = jax.local_devices()[:1] * copies, min(plan.devices_per_member, copies)
    else:
        split = plan.devices_per_member
        chosen = devices.choose(plan.devices, plan.population, seeds, split)
    sharding = Sharding(plan.population, chosen, plan.deterministic, plan.tuning, seeds, split)
    # A member explores in its own games. As an opponent it plays as it would be evaluated.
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
        exploring, rivals = Seat(team, learner, greedy=False), (*seats[side + 1 :], *seats[:side])
        rollout = Rollout(env, exploring, rivals, league, learner.num_envs, learner.rollout_length)
        updates, pbt = plan.round_steps // steps_per_update(learner), plan.pbt.get(team.name)
        populations[team.name] = Population(
            side, team, learner, initial, rollout, updates, plan.horizon, plan.shaping_steps, pbt
        )
    match = Match(env, seats)
    evaluator = LeagueEvaluation(match, league, plan.evaluation, sharding) if league else None
    return Rounds(populations, evaluator, sharding, plan.twins)
