"""One member plays its games. This is the only place where a game in training is reset.

A CPU does all that belongs to a step while its data is in the cache. On a GPU a step costs its
kernels, so the loop keeps only what the next step needs: acting, and the game's rules. Resets are
drawn before it, and transitions and statistics are worked out after it, for all steps at once.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from popmarl import loops
from popmarl.batching import skippable
from popmarl.curricula import buffer
from popmarl.curricula.buffer import NEW, Level, Played
from popmarl.curricula.curriculum import Curriculum
from popmarl.data_parallel import own
from popmarl.envs.protocol import Env
from popmarl.envs.timing import Timing, timing_of
from popmarl.experience import Choice, Observation, PyTree, Trajectory
from popmarl.hooks import implements
from popmarl.league.archive import Opponent
from popmarl.league.league import League
from popmarl.league.payoff import Payoff, against
from popmarl.training import decisions, opponents
from popmarl.training.acting import Seat, baseline_player
from popmarl.training.averages import Average, average
from popmarl.training.opponents import Opponents
from popmarl.training.rollout_state import RolloutState, StepState
from popmarl.trees import bytes_of, select, take, tile, zeros_of
from popmarl.tuning import for_gpu

# A history of states is kept in place of one of views, unless it would be far larger.
_STATE_OVER_VIEWS = 4
_SMALL_STATE = 1024  # bytes


class EpisodeStats(NamedTuple):
    """What the episodes that ended in a rollout came to."""

    episodes: dict[str, Average]  # return, length, and win rates against fixed opponents
    statistics: dict[str, Average]  # the environment's, from games against live members
    results: tuple[Payoff, ...]  # by rival and opponent, in the order of `Opponents.both`
    returns: tuple[Average, ...]  # likewise, and then by partner
    played: Played | None = None  # step by step, under a curriculum


class RolloutNoise(NamedTuple):
    """A rollout's random inputs: [time]. Played step by step, `fresh` and `rules` are one key."""

    fresh: PyTree  # [env] states and levels for the games that restart
    teams: Array  # [2] keys: the member's, and its rivals'
    rules: Array  # [env] keys


class _Move(NamedTuple):
    """What the member's agents did in a step, and what came of it: [env]."""

    action: Array
    notes: PyTree
    reward: Array
    terminated: Array


@dataclass(frozen=True)
class Rollout:
    """The games of a member on one side. A game for one team has no rivals and no league."""

    env: Env
    seat: Seat
    rivals: tuple[Seat, ...]  # the other teams, from the one after this
    league: League | None
    num_envs: int  # over all of the member's devices
    length: int
    groups: int = 1  # of games, each with its own opponents and partners
    partner: Seat | None = None  # the last team of `env`, which is then a `WithPartners`
    curriculum: Curriculum | None = None

    @property
    def others(self) -> tuple[Seat, ...]:
        return (*self.rivals, self.partner) if self.partner else self.rivals

    @property
    def timing(self) -> Timing:
        return timing_of(self.env)

    @property
    def is_one_episode(self) -> bool:
        """Whether all games start with the rollout, and end with it."""
        return self.timing.exact_steps == self.length

    @property
    def max_truncations(self) -> int:
        """How often a time limit or the rollout's end can cut one game's episodes short."""
        limit = self.timing.time_limit
        return (-(-self.length // limit) if limit else 0) + (not self.is_one_episode)

    def idle_steps(self, team: str) -> int:
        """At the start of every rollout, in which none of the team's agents is active."""
        return min(self.timing.waits.get(team, 0), self.length - 1) if self.is_one_episode else 0

    def init(self, policy: PyTree, other_policies: Sequence[PyTree]) -> RolloutState:
        """Games that are all over, so that the first step starts them. Only shapes matter here."""
        key, count = jax.random.key(0), self.num_envs
        state = tile(zeros_of(self.env.reset, key), count)
        blank = zeros_of(
            lambda: {t.name: t.blank_observation(count, t.size) for t in self.env.teams}
        )
        observations = self._as_needed(blank)
        seen, memory = observations[self.seat.team.name], self.seat.blank_memory(count)
        held = decisions.decision(seen, memory, zeros_of(self.seat.act, policy, memory, seen, key))
        facing: tuple[Opponents, ...] = ()
        for other, its_policy in zip(self.others, other_policies, strict=True):
            nobody = tile(Opponent(its_policy, jnp.int32(0), jnp.int32(0)), self.groups)
            facing += (
                Opponents(nobody, nobody, jnp.zeros(count, bool), other.blank_memory(count)),
            )
        over, length = jnp.ones(count, bool), jnp.zeros(count, jnp.int32)
        earned = jnp.zeros(count, jnp.float32)
        level = buffer.new_levels(count) if self.curriculum else None
        own = (state, observations, over, length, earned, memory, held)
        return RolloutState(*own, facing, level, level)

    def without_unused(self, games: RolloutState) -> RolloutState:
        """The games, without what `play` doesn't need. `with_unused` puts that back."""
        state, seen = (bytes_of(x) // len(games.over) for x in (games.state, games.observations))
        deferred = for_gpu() and state <= max(_STATE_OVER_VIEWS * seen, _SMALL_STATE)
        return games._replace(
            observations=None if deferred else games.observations,
            held=None if self.timing.stays_active else games.held,
        )

    def with_unused(self, games: RolloutState, before: RolloutState) -> RolloutState:
        seen = before.observations  # those of games that are over are never read
        if not self.is_one_episode:
            seen = games.observations or self._observe(games.state)
        return games._replace(observations=seen, held=games.held or before.held)

    def sample_noise(self, games: RolloutState, key: Array) -> RolloutNoise:
        """Sample all the randomness that doesn't depend on the actions."""
        keys = jax.random.split(key, (self.length, 4))  # of resets, the teams and the rules
        resets = keys[: 1 if self.is_one_episode else None, 0]
        if games.observations:
            return RolloutNoise(resets, keys[:, 1:3], keys[:, 3])
        rules = jax.vmap(self._for_each_game)(keys[:, 3])
        fresh = jax.vmap(self._fresh, (None, 0))(games.dealt, resets)
        return RolloutNoise(fresh, keys[:, 1:3], rules)

    def play(
        self,
        games: RolloutState,
        policy: PyTree,
        noise: RolloutNoise,
        shaping_weight: ArrayLike = 0.0,
    ) -> tuple[RolloutState, Trajectory, EpisodeStats]:
        play = self._play_step_by_step if games.observations else self._play_deferred
        return play(games, policy, noise, shaping_weight)

    def _play_step_by_step(
        self, games: RolloutState, policy: PyTree, noise: RolloutNoise, shaping_weight: ArrayLike
    ) -> tuple[RolloutState, Trajectory, EpisodeStats]:
        name, stats_of = self.seat.team.name, jax.jit(self._episode_stats)

        def restart(games: RolloutState, key: Array) -> RolloutState:
            games_now = self._restart(games, self._fresh(games.dealt, key))
            seen = select(games.over, self._observe(games_now.state), games.observations)
            return games_now._replace(observations=seen)

        def step(carry: tuple[RolloutState, EpisodeStats | None], keys: RolloutNoise) -> PyTree:
            before, stats = carry
            if not self.is_one_episode:
                before = skippable(before.over, lambda: restart(carry[0], keys.fresh), before)
            seen, env_keys = before.observations, self._for_each_game(keys.rules)
            games, move = self._step(before, seen, policy, keys.teams, env_keys)
            games = games._replace(observations=self._observe(games.state))
            both = (seen[name], games.observations[name])
            facts = self._transition_inputs(before, games, *both, move, shaping_weight)
            held, transition = games.held, decisions.immediate_transitions(*facts)
            if held:
                held, transition = decisions.step(held, *facts)
            games = games._replace(held=held)
            if stats:
                stats = skippable(
                    games.over, lambda: jax.tree.map(jnp.add, carry[1], stats_of(games)), stats
                )
            return (games, stats), (transition, self._played(games))

        if self.is_one_episode:
            start = (restart(games, noise.fresh[0]), None)
            (games, _), (steps, played) = jax.lax.scan(step, start, noise._replace(fresh=None))
            return games, steps, stats_of(games)._replace(played=played)
        nothing = zeros_of(stats_of, games)
        (games, stats), (steps, played) = jax.lax.scan(step, (games, nothing), noise)
        assert stats
        return games, steps, stats._replace(played=played)

    def _play_deferred(
        self, games: RolloutState, policy: PyTree, noise: RolloutNoise, shaping_weight: ArrayLike
    ) -> tuple[RolloutState, Trajectory, EpisodeStats]:
        name = self.seat.team.name
        if self.is_one_episode:
            games, noise = self._restart(games, take(noise.fresh, 0)), noise._replace(fresh=None)

        def started(playing: StepState, fresh: PyTree) -> RolloutState:
            before = games.with_playing(playing)
            return before if self.is_one_episode else self._restart(before, fresh)

        @functools.partial(jax.jit, static_argnums=0)  # traced once, for its shapes and the loop
        def step(
            waiting: str | None, playing: StepState, noise: RolloutNoise
        ) -> tuple[StepState, _Move]:
            before = started(playing, noise.fresh)
            seen, rollout = self._observe(before.state), self._while_waiting(waiting)
            after, move = rollout._step(before, seen, policy, noise.teams, noise.rules)
            return after.playing, move

        def stretch(waiting: str | None, start: PyTree, noise: RolloutNoise) -> PyTree:
            return loops.history(lambda carry, x: step(waiting, carry[0], x), start, noise)

        start = (
            games.playing,
            zeros_of(functools.partial(step, None), games.playing, take(noise, 0))[1],
        )
        waiting = max((team.name for team in self.env.teams), key=self.idle_steps)
        if idle := self.idle_steps(waiting):
            early = stretch(waiting, start, take(noise, slice(idle)))
            late = stretch(None, take(early, -1), take(noise, slice(idle, None)))
            played, moves = jax.tree.map(lambda *x: jnp.concatenate(x), early, late)
        else:
            played, moves = stretch(None, start, noise)

        def look_back(earlier: StepState, fresh: PyTree, later: StepState, move: _Move) -> PyTree:
            before, after = started(earlier, fresh), games.with_playing(later)
            both = (self._observe(before.state)[name], self._observe(after.state)[name])
            return self._transition_inputs(before, after, *both, move, shaping_weight)

        earlier = jax.tree.map(lambda x, y: jnp.concatenate([x[None], y[:-1]]), start[0], played)
        facts = jax.vmap(look_back)(earlier, noise.fresh, played, moves)
        held, steps = games.held, decisions.immediate_transitions(*facts)
        if held:
            held, steps = decisions.step_all(held, *facts)
        last = games.with_playing(take(played, -1))._replace(held=held)
        levels = jax.vmap(lambda playing: self._played(games.with_playing(playing)))(played)
        if self.is_one_episode:
            return last, steps, self._episode_stats(last)._replace(played=levels)
        totals = jax.vmap(lambda playing: self._episode_stats(games.with_playing(playing)))(played)
        return last, steps, jax.tree.map(lambda x: x.sum(0), totals)._replace(played=levels)

    def _while_waiting(self, team: str | None) -> "Rollout":
        def told(seat: Seat) -> Seat:
            return replace(seat, waiting=seat.team.name == team)

        return replace(self, seat=told(self.seat), rivals=tuple(map(told, self.rivals)))

    def _step(
        self,
        games: RolloutState,
        seen: dict[str, Observation],
        policy: PyTree,
        keys: Array,
        env_keys: Array,
    ) -> tuple[RolloutState, _Move]:
        """Every team acts, and the games go on by their rules."""
        name, facing = self.seat.team.name, list(games.opponents)
        with jax.named_scope("acting"):
            choice = self.seat.act(policy, games.memory, seen[name], keys[0])
            actions = {name: choice.action}
            for number, other in enumerate(self.others):
                team, key = other.team, opponents.key_for(number, keys[1])
                named = self.league.fixed if self.league and other is not self.partner else ()
                fixed = (Seat(team, baseline_player(who, self.env)) for who in named)
                facing[number], actions[team.name] = opponents.act(
                    facing[number], [other, *fixed], games.state, seen, key, self.is_one_episode
                )
        step = jax.vmap(self.env.step)(games.state, actions, env_keys)
        reward = step.rewards[name]
        games = games._replace(
            state=step.state,
            over=step.terminated | step.truncated,
            length=games.length + 1,
            earned=games.earned + reward.mean(-1),
            memory=choice.memory,
            opponents=tuple(facing),
        )
        return games, _Move(choice.action, choice.notes, reward, step.terminated)

    def _transition_inputs(
        self,
        before: RolloutState,
        after: RolloutState,
        seen: Observation,
        seen_after: Observation,
        move: _Move,
        shaping_weight: ArrayLike,
    ) -> tuple[decisions.PendingDecision, Array, Observation, Array, Array]:
        """What `decisions` needs to know of a step."""
        name = self.seat.team.name
        extra = jax.vmap(self.env.shaping)(before.state, after.state)
        out = jax.vmap(self.env.retired)(after.state)
        made = decisions.decision(seen, before.memory, Choice(move.action, notes=move.notes))
        shaped = move.reward + shaping_weight * extra[name]
        return made, shaped, seen_after, move.terminated[:, None] | out[name], after.over

    def _observe(self, state: PyTree) -> dict[str, Observation]:
        return self._as_needed(jax.vmap(self.env.observe)(state))

    def _as_needed(self, observations: dict[str, Observation]) -> dict[str, Observation]:
        """Only the member learns from these games, so only its critic needs a view."""
        return {
            name: seen if name == self.seat.team.name else seen._replace(critic_view=None)
            for name, seen in observations.items()
        }

    def _fresh(self, dealt: Level | None, key: Array) -> tuple[PyTree, Level | None]:
        """A first state for each game, on the level that it was `dealt` or else on a new one."""
        keys = self._for_each_game(key)
        if dealt:
            dealt = dealt._replace(
                key=select(dealt.slot == NEW, jax.random.key_data(keys), dealt.key)
            )
            keys = jax.random.wrap_key_data(dealt.key)
        return jax.vmap(self.env.reset)(keys), dealt

    def _for_each_game(self, key: Array) -> Array:
        return own(jax.random.split(key, self.num_envs))

    def _restart(self, games: RolloutState, start: tuple[PyTree, Level | None]) -> RolloutState:
        """Start the games that are over anew, from what `_fresh` gave."""
        over, facing = games.over, zip(games.opponents, self.others, strict=True)
        fresh, level = start
        if implements(self.env, Env.carry_over):
            carried = jax.vmap(self.env.carry_over)(games.state, fresh)
            fresh = select(games.length > 0, carried, fresh)  # the first has no forerunner
        return games._replace(
            state=select(over, fresh, games.state),
            length=jnp.where(over, 0, games.length),
            earned=jnp.where(over, 0.0, games.earned),
            memory=select(over, self.seat.blank_memory(len(over)), games.memory),
            opponents=tuple(opponents.restart(*other, over) for other in facing),
            level=select(over, level, games.level),
        )

    def _outcomes(self, games: RolloutState) -> list[Array]:
        """The member's result against each rival, [env]."""
        if not self.league:
            return []
        outcome, teams = jax.vmap(self.env.outcome)(games.state), self.env.teams
        side, *sides = (teams.index(seat.team) for seat in (self.seat, *self.rivals))
        return [against(outcome, self.league.teams, side, other) for other in sides]

    def _played(self, games: RolloutState) -> Played | None:
        if not self.curriculum:
            return None
        has_wins = self.league and self.league.competitive
        result = jnp.stack(self._outcomes(games)).mean(0) if has_wins else games.earned
        return Played(games.level, games.over, result)

    def _episode_stats(self, games: RolloutState) -> EpisodeStats:
        """Sum up the episodes that have just ended. Replayed levels would skew every figure."""
        over, league, episodes = games.over, self.league, {}
        if self.curriculum:
            over &= own(jnp.asarray(~buffer.replaying(self.curriculum, self.num_envs)))
        episodes["episode_return"] = average(games.earned, over)
        episodes["episode_length"] = average(games.length, over)
        if self.curriculum:
            episodes["replay_return"] = average(
                games.earned, games.over & (games.level.slot != NEW)
            )
        met = [over & (x.facing == jnp.arange(2 * x.groups)[:, None]) for x in games.opponents]
        by_opponent, outcomes = jax.vmap(average, (None, 0)), self._outcomes(games)
        results = tuple(Payoff(*by_opponent(*x)) for x in zip(outcomes, met, strict=False))
        current = over
        if league:
            for facing in games.opponents[: len(self.rivals)]:
                # Games against old snapshots would blur what the population does now.
                slot = facing.both.slot[facing.facing]
                current &= slot < league.population
            for fixed, name in enumerate(league.fixed, league.slots):
                ended = over & (
                    slot == fixed
                )  # a fixed opponent's group is the same for every rival
                if league.competitive:
                    episodes[f"win_rate_against_{name}"] = average(
                        jnp.stack(outcomes).mean(0), ended
                    )
                else:
                    episodes[f"return_with_{name}"] = average(games.earned, ended)
        measured = jax.vmap(self.env.statistics)(games.state)
        statistics = {name: average(values, current) for name, values in measured.items()}
        returns = tuple(by_opponent(games.earned, x) for x in met)
        return EpisodeStats(episodes, statistics, results, returns)
