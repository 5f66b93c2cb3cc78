"""One step of a member's games. This is the only place where a game in training is reset.

`layouts.py` has the loops over these steps, and `summary.py` sums up the episodes that end.
"""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from popmarl.arrays.batching import reduce_few
from popmarl.arrays.data_parallel import own
from popmarl.arrays.trees import select, tile, zeros_of
from popmarl.core.experience import Choice, Observation, PyTree
from popmarl.core.hooks import implements
from popmarl.curricula import buffer
from popmarl.curricula.buffer import NEW, Level
from popmarl.curricula.curriculum import Curriculum
from popmarl.envs.protocol import Env
from popmarl.envs.random_side import ShiftedSide
from popmarl.envs.timing import Timing, timing_of
from popmarl.league.league import League, LeagueState
from popmarl.training import decisions, opponents, seats
from popmarl.training.acting import Script, Seat
from popmarl.training.games import Episodes, Games
from popmarl.training.seats import OtherSeat


class OwnMove(NamedTuple):
    """What the member's agents did in a step, and what came of it: [env]."""

    action: Array
    notes: PyTree
    reward: Array
    terminated: Array


class Fresh(NamedTuple):
    """A start for each game, which it takes if it is over: [env]."""

    state: PyTree
    level: Level | None


@dataclass(frozen=True)
class Rollout:
    """The games of a member on one side."""

    env: Env  # with any partners as a further team
    seat: Seat  # the member's
    others: tuple[OtherSeat, ...]
    league: League
    num_envs: int  # over all of the member's devices
    length: int
    curriculum: Curriculum | None = None
    team_steps: bool = False  # as the learner asks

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

    @property
    def view_shapes(self) -> dict[str, Observation]:
        """Of what `observe` gives for one game."""
        blank = jax.eval_shape(
            lambda: {x.name: x.blank_observation(x.size) for x in self.env.teams}
        )
        return self._as_needed(blank)

    def idle_steps(self, team: str) -> int:
        """At the start of every rollout, in which none of the team's agents is active."""
        return min(self.timing.waits.get(team, 0), self.length - 1) if self.is_one_episode else 0

    def shifted(self, alike: tuple[int, ...], place: Array) -> "Rollout":
        """For the side in that `place` among some `alike` ones, of which this is the first."""
        shift = functools.partial(ShiftedSide, alike=alike, place=place)

        def moved(seat: Seat) -> Seat:
            if not isinstance(seat.player, Script):
                return seat
            return replace(seat, player=replace(seat.player, env=shift(seat.player.env)))

        others = tuple(replace(x, players=tuple(map(moved, x.players))) for x in self.others)
        return replace(self, env=shift(self.env), others=others)

    def of_member(self, number: Array) -> "Rollout":
        return self

    def while_waiting(self, team: str | None) -> "Rollout":
        """For steps in which none of that team's agents is active."""

        def told(seats: tuple[Seat, ...]) -> tuple[Seat, ...]:
            return tuple(replace(x, waiting=len(seats) == 1 and x.team.name == team) for x in seats)

        others = tuple(replace(other, players=told(other.players)) for other in self.others)
        return replace(self, seat=told((self.seat,))[0], others=others)

    def init(self, policy: PyTree, state: LeagueState) -> Games:
        """Games that are all over, so that the first step starts them. Only shapes matter here."""
        key, count, team = jax.random.key(0), self.num_envs, self.seat.team
        seen = zeros_of(lambda: team.blank_observation(count, team.size))
        memory, over = self.seat.blank_memory(count), jnp.ones(count, bool)
        empty = [other.empty(state, over) for other in self.others]
        level = buffer.new_levels(count) if self.curriculum else None
        episodes = Episodes(
            state=tile(zeros_of(self.env.reset, key), count),
            over=over,
            length=jnp.zeros(count, jnp.int32),
            earned=jnp.zeros(count, jnp.float32),
            memory=memory,
            level=level,
            seated=tuple(seated for _, seated in empty),
        )
        held = decisions.decision(seen, memory, zeros_of(self.seat.act, policy, memory, seen, key))
        return Games(episodes, held, tuple(players for players, _ in empty), level)

    def observe(self, episodes: Episodes) -> dict[str, Observation]:
        return self._as_needed(jax.vmap(self.env.observe)(episodes.state))

    def step(
        self,
        games: Games,
        seen: dict[str, Observation],
        policy: PyTree,
        keys: Array,
        env_keys: Array,
    ) -> tuple[Episodes, OwnMove]:
        """Every team acts, and the games go on by their rules. The member has the first key."""
        name, episodes = self.seat.team.name, games.episodes
        with jax.named_scope("acting"):
            choice = self.seat.act(policy, episodes.memory, seen[name], keys[0])
            seated, actions = self._others_act(games, seen, keys[1])
        step = jax.vmap(self.env.step)(episodes.state, actions | {name: choice.action}, env_keys)
        reward = step.rewards[name]
        episodes = episodes._replace(
            state=step.state,
            over=step.terminated | step.truncated,
            length=episodes.length + 1,
            earned=episodes.earned + reduce_few(jnp.add, reward) / reward.shape[-1],
            memory=choice.memory,
            seated=seated,
        )
        return episodes, OwnMove(choice.action, choice.notes, reward, step.terminated)

    def _others_act(
        self, games: Games, seen: dict[str, Observation], key: Array
    ) -> tuple[tuple[opponents.Seated, ...], dict[str, Array]]:
        ends = [0, *itertools.accumulate(other.draws for other in self.others)]
        keys, seated, actions = jax.random.split(key, ends[-1]), [], []
        for number, other in enumerate(self.others):
            after, action = opponents.act(
                games.opponents[number],
                games.episodes.seated[number],
                other.players[0],
                other.shown(games.episodes.state, seen),
                keys[ends[number] : ends[number + 1]],
                all_incoming=self.is_one_episode,
            )
            seated.append(after)
            actions.append(action)
        return tuple(seated), seats.by_team(self.others, actions)

    def passed(
        self,
        before: Episodes,
        after: Episodes,
        seen: Observation,
        seen_after: Observation,
        move: OwnMove,
        shaping_weight: ArrayLike,
    ) -> decisions.Passed:
        """The step between two positions, as the member's agents went through it."""
        name, choice = self.seat.team.name, Choice(move.action, notes=move.notes)
        extra = jax.vmap(self.env.shaping)(before.state, after.state)[name]
        retired = jax.vmap(self.env.retired)(after.state)[name]
        return decisions.Passed(
            made=decisions.decision(seen, before.memory, choice, self.team_steps),
            reward=move.reward + shaping_weight * extra,
            after=seen_after,
            deciding=decisions.deciding(seen_after, self.team_steps),
            terminated=move.terminated[:, None] | retired,
            ended=after.over,
        )

    def fresh(self, dealt: Level | None, key: Array) -> Fresh:
        """On the level that each game was `dealt`, or else on a new one."""
        keys = self.for_each_game(key)
        if dealt:
            dealt = dealt._replace(
                key=select(dealt.slot == NEW, jax.random.key_data(keys), dealt.key)
            )
            keys = jax.random.wrap_key_data(dealt.key)
        return Fresh(jax.vmap(self.env.reset)(keys), dealt)

    def restart(self, episodes: Episodes, fresh: Fresh) -> Episodes:
        """Start the games that are over anew."""
        over, state = episodes.over, fresh.state
        if implements(self.env, Env.carry_over):
            carried = jax.vmap(self.env.carry_over)(episodes.state, state)
            state = select(episodes.length > 0, carried, state)  # the first has no forerunner
        return episodes._replace(
            state=select(over, state, episodes.state),
            length=jnp.where(over, 0, episodes.length),
            earned=jnp.where(over, 0.0, episodes.earned),
            memory=select(over, self.seat.blank_memory(len(over)), episodes.memory),
            level=select(over, fresh.level, episodes.level),
            seated=tuple(
                opponents.restart(seated, other.players[0], other.spread(over))
                for other, seated in zip(self.others, episodes.seated, strict=True)
            ),
        )

    def for_each_game(self, key: Array) -> Array:
        return own(jax.random.split(key, self.num_envs))

    def _as_needed(self, observations: dict[str, Observation]) -> dict[str, Observation]:
        """Only the member learns from these games, so only its critic needs a view."""
        return {
            name: seen if name == self.seat.team.name else seen._replace(critic_view=None)
            for name, seen in observations.items()
        }
