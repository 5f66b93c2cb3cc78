"""Tiny games and learners whose right answers are known, written on the public protocols."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from popmarl import Box, Choice, Discrete, MultiDiscrete, Observation, Step, Team, configure

HORIZON = 5


def seen_by(team, view, active=True, legal=True):
    return Observation(
        jnp.broadcast_to(view, (team.size, *team.view.shape)).astype(jnp.float32),
        jnp.broadcast_to(jnp.asarray(legal), (team.size, team.actions.size)),
        jnp.broadcast_to(active, (team.size,)),
    )


@dataclass(frozen=True)
class Ticker:
    """Reward 1 a step for five steps. Then a time limit, or with a visible clock a termination."""

    clock: bool = False
    endless: bool = False
    teams: ClassVar = (Team("player", 1, Box((HORIZON + 1,)), Discrete(2)),)

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, state):
        return {"player": seen_by(self.teams[0], jax.nn.one_hot(state * self.clock, HORIZON + 1))}

    def step(self, state, actions, key):
        end = (state + 1 >= HORIZON) & (not self.endless)
        return Step(state + 1, {"player": jnp.ones(1)}, end & self.clock, end & (not self.clock))

    def statistics(self, state):
        return {}


@dataclass(frozen=True)
class Relay(Ticker):
    """A `Ticker` for two, with 8 a step of shaping. The second agent is out after two steps."""

    teams: ClassVar = (Team("player", 2, Box((1,)), Discrete(2)),)

    def observe(self, state):
        return {"player": seen_by(self.teams[0], 1.0, ~self.retired(state)["player"])}

    def step(self, state, actions, key):
        return super().step(state, actions, key)._replace(rewards={"player": jnp.ones(2)})

    def shaping(self, before, after):
        return {"player": jnp.full(2, 8.0 * (after - before))}

    def retired(self, state):
        return {"player": jnp.array([False, True]) & (state >= 2)}


@dataclass(frozen=True)
class Errand:
    """An agent acts once, with action 0 illegal, and sits out three steps. Action 2 then pays."""

    teams: ClassVar = (Team("player", 2, Box((1,)), Discrete(3)),)

    def reset(self, key):
        return {"time": jnp.int32(0), "chosen": jnp.zeros(2, jnp.int32), "key": key}

    def observe(self, state):
        return {"player": seen_by(self.teams[0], 1.0, state["time"] == 0, [False, True, True])}

    def step(self, state, actions, key):
        chosen = jnp.where(state["time"] == 0, actions["player"], state["chosen"])
        end = state["time"] == 3
        reward = (end & (chosen == 2)).astype(jnp.float32)
        state = {"time": state["time"] + 1, "chosen": chosen, "key": key}
        return Step(state, {"player": reward}, end, jnp.bool(False))

    def statistics(self, state):
        return {"illegal": (state["chosen"] == 0).any().astype(jnp.float32)}


@dataclass(frozen=True)
class Duel:
    """Teams of 2 and 3. Episodes end at random. `right` wins if it opened with an odd action."""

    statistic: str = "switched"
    teams: ClassVar = (
        Team("left", 2, Box((3,)), Discrete(7)),
        Team("right", 3, Box((3,)), Discrete(11)),
    )

    def reset(self, key):
        view = jax.random.normal(key, (3,))
        return {"view": view, "opening": jnp.full(2, -1), "switched": jnp.bool(False)}

    def observe(self, state):
        return {team.name: seen_by(team, state["view"]) for team in self.teams}

    def step(self, state, actions, key):
        played = jnp.stack([actions["left"][0], actions["right"][0]])
        opening = jnp.where(state["opening"] < 0, played, state["opening"])
        switched = state["switched"] | (played[1] != opening[1])
        reward = (actions["left"].mean() - actions["right"].mean()) / 10
        return Step(
            {"view": state["view"][::-1], "opening": opening, "switched": switched},
            {"left": jnp.full(2, reward), "right": jnp.full(3, -reward)},
            jax.random.bernoulli(key, 0.2),
            jnp.bool(False),
        )

    def outcome(self, state):
        return 1.0 - state["opening"][1] % 2

    def statistics(self, state):
        return {self.statistic: state["switched"], "opening": state["opening"][1]}


@dataclass(frozen=True)
class Tug:
    """Teams of 2 and 3 pull a rope for four steps, with continuous actions of unequal bounds."""

    teams: ClassVar = (
        Team("left", 2, Box((2,)), Box((1,), 0, 3), critic_view=Box((5,))),
        Team("right", 3, Box((2,)), Box((2,), (0, -1), (2, 0))),
    )

    def reset(self, key):
        return jnp.zeros(2)  # the rope, and the time

    def observe(self, state):
        left, right = (
            Observation(jnp.tile(state, (team.size, 1)), None, jnp.ones(team.size, bool))
            for team in self.teams
        )
        return {"left": left._replace(critic_view=jnp.ones((2, 5))), "right": right}

    def step(self, state, actions, key):
        gain = actions["left"].sum() - actions["right"].sum()
        rewards = {"left": jnp.full(2, gain), "right": jnp.full(3, -gain)}
        return Step(state + jnp.stack([gain, 1]), rewards, state[1] == 3, jnp.bool(False))

    def outcome(self, state):
        return jnp.float32(state[0] > 0)

    def statistics(self, state):
        return {}


@dataclass(frozen=True)
class Counter:
    """Plays the number of updates that it has had. Its memory counts its decisions."""

    num_envs: int = 12
    rollout_length: int = 3
    hyperparameters: ClassVar = {}

    def init(self, team, key):
        return jnp.int32(0)

    def policy(self, state):
        return state

    def blank_memory(self, team):
        return jnp.int32(0)

    def act(self, team, policy, memory, observation, key, greedy):
        return Choice(jnp.full(observation.active.shape, policy % team.actions.size), memory + 1)

    def update(self, team, state, trajectory, hyper, clock, key):
        return state + 1, {"updates": state + 1.0, "reward": trajectory.reward[0, 0, 0]}


@dataclass(frozen=True)
class Pick:
    """One step, which pays the action's number."""

    teams: ClassVar = (Team("player", 1, Box((1,)), Discrete(101)),)

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, state):
        return {"player": seen_by(self.teams[0], 1.0)}

    def step(self, state, actions, key):
        reward = actions["player"].astype(jnp.float32)
        return Step(state, {"player": reward}, jnp.bool(True), jnp.bool(False))

    def statistics(self, state):
        return {}


class Habits(NamedTuple):
    action: jax.Array
    key: jax.Array
    diary: jax.Array  # the first action, which no other member may get


@dataclass(frozen=True)
class Habit:
    """Always plays one action, drawn at the start. Each update moves it on by `drift`."""

    drift: int = 0
    num_envs: int = 16
    rollout_length: int = 1
    experience_fields: ClassVar = ("diary",)
    hyperparameters: ClassVar = {"learning_rate": {"uniform": [1, 2]}, "clip": 0.5}

    def init(self, team, key):
        action = jax.random.randint(key, (), 0, team.actions.size)
        return Habits(action, key, action)

    def policy(self, state):
        return state.action

    def blank_memory(self, team):
        return ()

    def act(self, team, policy, memory, observation, key, greedy):
        return Choice(jnp.full(observation.active.shape, policy))

    def update(self, team, state, trajectory, hyper, clock, key):
        return state._replace(action=(state.action + self.drift) % team.actions.size), {}


SMALL_PPO = {"name": "ppo", "num_envs": 8, "rollout_length": 5, "epochs": 1, "minibatches": 2}
SMALL_PPO["network"] = {"hidden": [13]}


def duel(**overrides):
    """Settings for a PPO league on `Duel`, in rounds of 40 steps."""
    league = {"snapshots": 3, "snapshot_every": 80, "panel_every": 0}
    base = configure(env=Duel, learner=SMALL_PPO, league=league)
    return configure(base, **overrides)


@dataclass(frozen=True)
class Signals:
    """Three teams, with views in parts and actions in two parts, for three steps.

    A lamp in a picture tells the first part of the action that pays, and a vector the second. The
    second team's mask forbids its first part's 0, and the others have no mask.
    """

    names: tuple[str, ...] = ("red", "green", "blue")

    @property
    def teams(self):
        view = {"picture": Box((3, 4, 1), 0, 255, "uint8"), "more": {"vector": Box((2,), 0, 1)}}
        wide = view | {"time": Box(())}
        actions = MultiDiscrete([3, 2])
        return tuple(Team(x, 1 + n % 2, view, actions, wide) for n, x in enumerate(self.names))

    def reset(self, key):
        return self._cues(key), jnp.int32(0), jnp.zeros(len(self.names))

    def observe(self, state):
        seen = {}
        for number, (team, (lamp, flag)) in enumerate(zip(self.teams, state[0], strict=True)):
            picture = jnp.zeros((3, 4, 1), jnp.uint8).at[lamp, lamp].set(255)
            view = {"picture": picture, "more": {"vector": jax.nn.one_hot(flag, 2)}}
            legal = jnp.arange(5) > 0 if number == 1 else None
            one = Observation(view, legal, True, view | {"time": state[1] / 3})
            seen[team.name] = jax.tree.map(lambda x, n=team.size: jnp.stack([x] * n), one)
        return seen

    def step(self, state, actions, key):
        cues, time, totals = state
        paid = {x: (actions[x] == cues[n]).all(-1) * 1.0 for n, x in enumerate(self.names)}
        paid[self.names[1]] -= 100.0 * (actions[self.names[1]][:, 0] == 0)
        totals += jnp.stack([x.mean() for x in paid.values()])
        return Step((self._cues(key), time + 1, totals), paid, time == 2, jnp.bool(False))

    def outcome(self, state):
        return dict(zip(self.names, jnp.maximum(state[2], 0) / 3, strict=True))

    def _cues(self, key):
        least = jnp.zeros((len(self.names), 2), int).at[1, 0].set(1)
        return jax.random.randint(key, least.shape, least, jnp.array([3, 2]))
