"""What JaxMARL's common interface leaves unsaid, for each family of its games.

**Winners.** These games are competitive, and are tied if neither team wins. Learners see only the
rewards, never the outcome.

- `MPE_simple_tag_v3`: the adversaries win if their return exceeds the other team's by more than 5.
  They then made a catch, or the prey stayed off the field for long.
- `MPE_simple_world_comm_v3`: the adversaries, with their leader, win if their return is higher.
- `MPE_simple_push_v3`: the adversaries win if their return is positive, that is, if they were
  nearer the goal.
- `MPE_simple_adversary_v3` and `MPE_simple_crypto_v3`: the adversaries win if, over the episode,
  they were nearer the goal, or decoded the message better. Several count by their mean distance.
- `SMAX`: the only team with units left wins. The rewards are zero-sum only with
  `env.use_self_play_reward=true`.

If `env.teams` regroups such a game's agents, it is mixed. `jaxnav`, the coin game and the `storm`
games are mixed too, unless the coin game has `shared_rewards`. The others are cooperative, however
you split them. In the `facmac` games, the game itself controls the prey.

**Endings.** Time limits are truncations, except in `switch_riddle`, where the number of days is a
rule. Every other end is a termination. Episodes of MPE and SMAX last `max_steps` + 1 steps.

**Who decides.** A dead unit, a robot that has crashed and a Hanabi player who is waiting for a turn
make no decisions. Rewards that such an agent receives are credited to its last decision. A robot
that has reached its goal keeps deciding, since JaxNav lets it drive on and crash. With
`env.evaporating=true` it leaves the game.

**Shaping.** During training, Overcooked's shaped reward is added with a weight that decays to 0
over `shaping_steps`. Reported returns don't include it.

**Statistics.** SMAX has `allies_won` and `enemies_won`, and `overcooked` has `soups`.

**Pictures.** `popmarl watch` draws all the games except `hanabi` and `switch_riddle`, which JaxMARL
renders only as text, and the three `storm` games, whose renderer fails under NumPy 2. In MPE, a
gold ring marks a landmark that is everyone's goal.
"""

# JaxMARL has no teams, no flag for a time limit, and no one way to ask for legal moves or a
# picture. `env` and `state` are JaxMARL's own throughout.

from collections.abc import Sequence
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from popmarl.arrays.trees import take
from popmarl.core.experience import PyTree
from popmarl.envs import single_agent
from popmarl.envs.jaxmarl import kitchen, pictures
from popmarl.envs.jaxmarl.squad import Agent, ByAgent, as_view
from popmarl.envs.protocol import GameType

_SOUP_REWARD = 20
_HALF_A_CATCH = 5.0  # in tag


class Family:
    """A game for one team, in which every action is legal and every end is a termination."""

    draw: ClassVar[Any] = None  # one of `pictures`
    shaped: ClassVar = False  # whether a step's info holds a "shaped_reward"
    version: ClassVar[int | None] = None  # of the way in which popmarl plays it

    def __init__(self, env: Any) -> None:
        self.env, self.agents = env, list(env.agents)

    def teams(self) -> dict[str, Sequence[Agent]]:
        """The agents that are on none are played by the game itself."""
        return {"agents" if len(self.agents) > 1 else single_agent.NAME: self.agents}

    def game_type(self) -> GameType:
        """Between the family's own teams."""
        return "competitive" if len(self.teams()) > 1 else "cooperative"

    def reset(self, key: Array) -> PyTree:
        return self.env.reset(key)

    def step(self, key: Array, state: PyTree, actions: ByAgent) -> PyTree:
        """JaxMARL's `step_env`, which neither resets the game nor drops its last observation."""
        return self.env.step_env(key, state, actions)

    def by_agent(self, values: PyTree) -> ByAgent:
        """Observations or rewards."""
        return {agent: values[agent] for agent in self.agents}

    def views(self, observations: PyTree) -> ByAgent:
        return {agent: as_view(seen) for agent, seen in self.by_agent(observations).items()}

    def world_state(self, observations: PyTree) -> Array | None:
        return None

    def legal(self, state: PyTree) -> ByAgent | None:
        return None

    def on_turn(self, state: PyTree) -> ByAgent:
        return dict.fromkeys(self.agents, True)

    def retired(self, state: PyTree) -> ByAgent:
        """Who is out for the rest of the episode."""
        return dict.fromkeys(self.agents, False)

    def out_of_time(self, state: PyTree) -> Any:
        """Whether a game that has ended could have gone on."""
        return False

    def time_limit(self) -> int:
        """As in `Timing`."""
        return 1

    def lead(self, state: PyTree, first: Array, second: Array) -> Array:
        """Positive if the first of `teams` has won, given both teams' returns."""
        return first - second

    def statistics(self, state: PyTree, earned: Array) -> dict[str, Array]:
        """`earned` is the first team's return."""
        return {}


class Particles(Family):
    draw = staticmethod(pictures.particles)

    def teams(self) -> dict[str, Sequence[Agent]]:
        good = getattr(self.env, "good_agents", None)
        if good is None:
            return super().teams()
        sides = {"adversaries": [a for a in self.agents if a not in good], "agents": good}
        if self.env.name == "SimpleFacmacMPE":  # which moves its prey itself
            del sides["agents"]
        return {name: agents for name, agents in sides.items() if agents}

    def time_limit(self) -> int:
        return max(int(self.env.max_steps), 1)

    def out_of_time(self, state: PyTree) -> Any:
        return True

    def lead(self, state: PyTree, first: Array, second: Array) -> Array:
        """In most of these, one side's return is nearly always the higher, however it plays."""
        leads: dict[str, Array] = {
            "SimpleTagMPE": first - second - _HALF_A_CATCH,
            "SimplePushMPE": first,
            # The agents earn every adversary's distance from the goal, and one should count.
            "SimpleAdversaryMPE": (1 - self.env.num_adversaries) * first - second,
            "SimpleCryptoMPE": -second,
        }
        return leads.get(self.env.name, first - second)


class Smax(Family):
    """With or without an enemy that the game plays."""

    draw = staticmethod(pictures.battle)

    def teams(self) -> dict[str, Sequence[Agent]]:
        allies, enemies = np.split(self.agents, [self.env.num_allies])
        sides = {"allies": allies.tolist(), "enemies": enemies.tolist()}
        return {name: agents for name, agents in sides.items() if agents}

    def world_state(self, observations: PyTree) -> Array | None:
        return jnp.asarray(observations["world_state"])

    def legal(self, state: PyTree) -> ByAgent | None:
        return self.env.get_avail_actions(state) if self.env.action_type == "discrete" else None

    def retired(self, state: PyTree) -> ByAgent:
        return dict(zip(self.agents, ~self._alive(state), strict=False))

    def out_of_time(self, state: PyTree) -> Any:
        return self._standing(state).all()

    def lead(self, state: PyTree, first: Array, second: Array) -> Array:
        standing = self._standing(state).astype(jnp.float32)
        return standing[0] - standing[1]

    def statistics(self, state: PyTree, earned: Array) -> dict[str, Array]:
        allies, enemies = self._standing(state)
        return {"allies_won": allies & ~enemies, "enemies_won": enemies & ~allies}

    def _alive(self, state: PyTree) -> Array:
        return jnp.asarray((state.state if hasattr(state, "state") else state).unit_alive)

    def _standing(self, state: PyTree) -> Array:
        """Whether each side has a unit left."""
        return jnp.stack([x.any() for x in jnp.split(self._alive(state), [self.env.num_allies])])


class Overcooked(Family):
    draw = staticmethod(pictures.kitchen)
    shaped = True

    def out_of_time(self, state: PyTree) -> Any:
        return True

    def statistics(self, state: PyTree, earned: Array) -> dict[str, Array]:
        return {"soups": earned / _SOUP_REWARD}


class OvercookedFeatures(Overcooked):
    """The same game. Nothing reads JaxMARL's own views, so the compiler drops them."""

    def reset(self, key: Array) -> PyTree:
        _, state = super().reset(key)
        return kitchen.features(self.env, state), state

    def step(self, key: Array, state: PyTree, actions: ByAgent) -> PyTree:
        _, state, *rest = super().step(key, state, actions)
        return kitchen.features(self.env, state), state, *rest


class OvercookedV2(Overcooked):
    draw = staticmethod(pictures.second_kitchen)

    def statistics(self, state: PyTree, earned: Array) -> dict[str, Array]:
        return {}  # it has other rewards than those for soup


class Hanabi(Family):
    def legal(self, state: PyTree) -> ByAgent:
        return dict(self.env.get_legal_moves(state))

    def on_turn(self, state: PyTree) -> ByAgent:
        """The last move is a pass, which is legal just for those who are waiting."""
        return {agent: moves[-1] == 0 for agent, moves in self.legal(state).items()}


class Navigation(Family):
    draw = staticmethod(pictures.floor_plan)
    version = 1

    def game_type(self) -> GameType:
        """Each robot has a goal of its own, and the others are in its way."""
        return "mixed"

    def retired(self, state: PyTree) -> ByAgent:
        """A crash stops a robot. One that arrives can still drive, unless it evaporates."""
        out = self._finished(state) if self.env.evaporating else state.move_term
        return dict(zip(self.agents, out, strict=True))

    def out_of_time(self, state: PyTree) -> Any:
        return ~self._finished(state).all()

    def _finished(self, state: PyTree) -> Any:
        """At its goal or crashed, in this step or in one before."""
        return state.goal_reached | state.move_term | state.term


class Dilemma(Family):
    """Everyone plays for themselves. More than two agents share one policy, unless told not to."""

    version = 1

    def game_type(self) -> GameType:
        return "mixed"

    def teams(self) -> dict[str, Sequence[Agent]]:
        if len(self.agents) != 2:
            return super().teams()
        return {"red": self.agents[:1], "blue": self.agents[1:]}

    def out_of_time(self, state: PyTree) -> Any:
        """Only a clock ends these, which no view shows. The last view starts another round."""
        return True


class Coins(Dilemma):
    draw = staticmethod(pictures.coins)


class Storm(Dilemma):
    """Its three games number their agents, and each batches them in its own way.

    Their own pictures fail under NumPy 2.
    """

    def step(self, key: Array, state: PyTree, actions: ByAgent) -> PyTree:
        return self.env.step_env(key, state, tuple(actions.values()))

    def by_agent(self, values: PyTree) -> ByAgent:
        if isinstance(values, dict):  # its inventories are [item, agent]
            values = values | {"inventory": values["inventory"].T}
        if not isinstance(values, tuple):
            values = [take(values, agent) for agent in self.agents]
        return dict(zip(self.agents, values, strict=True))


_BY_CLASS: dict[str, type[Family]] = {
    "SimpleMPE": Particles,
    "SMAX": Smax,
    "EnemySMAX": Smax,
    "Overcooked": Overcooked,
    "OvercookedV2": OvercookedV2,
    "HanabiEnv": Hanabi,
    "JaxNav": Navigation,
    "CoinGame": Coins,
    "InTheGrid": Storm,
    "InTheGrid_2p": Storm,
    "InTheMatrix": Storm,
}


def family_of(env: Any) -> Family:
    names = (kind.__name__ for kind in type(env).__mro__)
    return next((_BY_CLASS[name] for name in names if name in _BY_CLASS), Family)(env)
