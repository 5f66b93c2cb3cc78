"""A player seated on a team."""

from dataclasses import dataclass, replace
from typing import Any

import jax
from jax import Array

from popmarl.arrays.batching import skippable
from popmarl.arrays.data_parallel import draw, own_key
from popmarl.arrays.trees import all_finite, bytes_of, select, tile, zeros_of
from popmarl.arrays.tuning import full_precision
from popmarl.arrays.x64 import in_32_bits, narrowed
from popmarl.core.errors import UserError, unknown
from popmarl.core.experience import Choice, Observation, PyTree
from popmarl.core.field_types import as_spelled
from popmarl.core.hooks import implements
from popmarl.envs.conformed import wrap_for_training
from popmarl.envs.model import GameModel
from popmarl.envs.protocol import Env
from popmarl.league.seats import OWN_POOLS
from popmarl.learners.mixture import Mixture
from popmarl.learners.protocol import Learner, Player, is_data_parallel, plays_jointly, team_for
from popmarl.learners.random_player import RandomPlayer
from popmarl.spaces.joint_actions import in_parts, joint_observation
from popmarl.spaces.teams import MultiDiscrete, Team, idle_action, width

BASELINES = ("random", "scripted")
_BYTES_PER_EDGE = 24  # of a search tree: six numbers


def is_baseline(who: object) -> bool:
    """Whether `who` names a player without weights: `random`, `scripted` or `scripted:NAME`."""
    return isinstance(who, str) and (who in BASELINES or who.startswith("scripted:"))


@dataclass(frozen=True)
class Script(Player):
    """The player `scripted`, which an environment supplies. Its view is the game's whole state."""

    env: Env
    name: str | None = None  # of one of the game's `scripted_players`

    def act(
        self,
        team: Team,
        policy: PyTree,
        memory: PyTree,
        observation: Observation,
        key: Array,
        greedy: bool,
    ) -> Choice:
        script: Any = self.env.scripted_players()[self.name] if self.name else self.env.scripted
        games = observation.active.shape[:-1]
        for _ in games:
            script = jax.vmap(script)
        keys = draw(jax.random.split, key, games) if games else key
        with full_precision("environment"):
            return Choice(narrowed(script(observation.view, keys)[team.name]))


@dataclass(frozen=True)
class Searcher(Player):
    """A learner that searches before each move. Its view, too, is the game's whole state."""

    learner: Player
    env: Env
    simulations: int

    def __post_init__(self) -> None:
        for name in ("greedy_by_default", "network", "action_spaces", "blank_memory"):
            object.__setattr__(self, name, getattr(self.learner, name))

    def act(
        self,
        team: Team,
        policy: PyTree,
        memory: PyTree,
        observation: Observation,
        key: Array,
        greedy: bool,
    ) -> Choice:
        env, games = wrap_for_training(self.env), observation.active.shape[:-1]

        def choose(state: PyTree, key: Array) -> Array:
            found = searched(self.learner, team, policy, env, state, key, greedy, self.simulations)
            return found.action[None]

        for _ in games:
            choose = jax.vmap(choose)
        return Choice(choose(observation.view, jax.random.split(key, games)), memory)


def searched(
    player: Player,
    team: Team,
    policy: PyTree,
    env: Env,
    state: PyTree,
    key: Array,
    greedy: bool,
    simulations: int | None,
) -> Choice:
    """In one game, whose state may be in 64 bits. As in `Seat.act`, the action is always legal."""
    assert isinstance(player, Learner)
    model = GameModel(env)
    team = replace(team, symmetries=env.teams[0].symmetries)  # an exported policy has none
    choice = narrowed(player.act_with_model(team, policy, model, state, key, greedy, simulations))
    seen = model.observe(state)
    assert seen.legal is not None
    idle = idle_action(team.actions, seen)
    return choice._replace(action=select(seen.legal[choice.action], choice.action, idle))


def tree_bytes(env: Env, simulations: int) -> int:
    """About what one search holds."""
    state = bytes_of(jax.eval_shape(env.reset, jax.random.key(0)))
    return (simulations + 1) * (state + _BYTES_PER_EDGE * width(env.teams[0].actions))


def reads_state(player: Player) -> bool:
    return isinstance(player.learner if isinstance(player, Mixture) else player, Script | Searcher)


def is_trained(who: str) -> bool:
    """Whether a pool of that name is taken from another run or a file."""
    return who not in OWN_POOLS and not is_baseline(who)


def in_game(player: Player, env: Env) -> Player:
    """A script reads its game's state, so in a variant of the game it must be that variant's."""
    return replace(player, env=env) if isinstance(player, Script) else player


def baseline_player(name: str, env: Env) -> Player:
    """The player `random`, `scripted` or `scripted:NAME`. Its policy is `()`."""
    if name == "random":
        return RandomPlayer()
    if name not in BASELINES:
        if not (known := env.scripted_players()):
            raise UserError(f"This game has no {name}. Name scripted, random or a run.")
        if (name := as_spelled(name.partition(":")[2], known)) not in known:
            raise unknown("scripted player", name, known)
        return Script(env, name)
    if not implements(env, Env.scripted):
        raise UserError("This game has no scripted player. Name random or a run.")
    return Script(env)


@dataclass(frozen=True)
class Seat:
    team: Team
    player: Player
    greedy: bool | None = None  # None leaves it to the player
    waiting: bool = False  # none of its agents is active, so the player need not be asked

    @in_32_bits
    def blank_memory(self, *axes: int) -> PyTree:
        """The team's memory at the start of an episode: [*axes, agent]."""
        memory = self.player.blank_memory(team_for(self.player, self.team))
        return tile(memory, *axes, self.team.size)

    def shown(self, state: PyTree, observations: dict[str, Observation]) -> Observation:
        """What this seat's player gets to see of a game."""
        seen = observations[self.team.name]
        return seen._replace(view=state) if reads_state(self.player) else seen

    def act(self, policy: PyTree, memory: PyTree, observation: Observation, key: Array) -> Choice:
        """Inactive agents keep their memory, and a CPU skips a team that is all inactive."""
        observation = observation._replace(critic_view=None)
        greedy = self.player.greedy_by_default if self.greedy is None else self.greedy
        if isinstance(self.player, Learner) and not is_data_parallel(self.player):
            key = own_key(key)

        @jax.jit  # traced once, for its shapes and for the work
        def choose() -> Choice:
            act = self.player.act  # a state must stay as it is
            act = act if reads_state(self.player) else in_32_bits(act)
            if not plays_jointly(self.player, self.team):
                return act(self.team, policy, memory, observation, key, greedy)
            actions = self.team.actions
            assert isinstance(actions, MultiDiscrete)
            team, seen = team_for(self.player, self.team), joint_observation(actions, observation)
            choice = act(team, policy, memory, seen, key, greedy)
            return choice._replace(action=in_parts(actions, choice.action))

        choice = zeros_of(choose)
        if not self.waiting:
            choice = skippable(observation.active, choose, choice)
        # An action that is ignored must still be legal, and must not depend on whether the
        # player was asked.
        idle = idle_action(self.team.actions, observation)
        # Nor may a policy that overflows put NaN into a game, which may be another member's.
        usable = observation.active & all_finite(choice.action, *observation.active.shape)
        action = select(usable, choice.action, idle)
        return Choice(action, select(observation.active, choice.memory, memory), choice.notes)
