"""The exact results of some policies in a solved game, and of mixtures of them."""

import collections
import functools
from collections.abc import Sequence

import jax
import numpy as np

from popmarl.envs.games import least_exploitable
from popmarl.envs.games.solvable import Solvable
from popmarl.envs.games.tree import Decisions
from popmarl.league.table import against
from popmarl.matches.results import ExactRatings, Strategy
from popmarl.policies.policy import Policy, batches, parts_of
from popmarl.runtime import waiting
from popmarl.training.strategies import strategy

_TURNS = 1000  # of the search for the least exploitable mixture


class SolvedGame:
    """`strategies` and `plans` are by team, and start with the axis [player]."""

    def __init__(self, env: Solvable, policies: Sequence[Sequence[Policy]]) -> None:
        self.tree, self._teams = env.tree, [team.name for team in env.teams]
        with waiting.task("reading each team's strategies") as task:
            self.strategies = [_strategies(env, *side) for side in enumerate(task.count(policies))]
        self.plans = list(map(Decisions.plan, self.tree.sides, self.strategies))

    def outcomes(self, pair: tuple[int, int]) -> np.ndarray:
        """Of one team's players against another's. A further team is played by its first."""
        outcomes = against(self.tree.endings.outcomes, len(self.plans), *pair)  # type: ignore[arg-type]
        return self._expected(np.asarray(outcomes), pair)

    def returns(self, pair: tuple[int, int]) -> np.ndarray:
        """In the same games: [row, column, team]."""
        return np.stack([self._expected(x, pair) for x in self.tree.endings.returns.T], -1)

    def _expected(self, results: np.ndarray, pair: tuple[int, int]) -> np.ndarray:
        from scipy import sparse  # slow to import, and training doesn't need it

        endings, (rows, columns) = self.tree.endings, (self.plans[side] for side in pair)
        results = results * self.tree.reach([side[0] for side in self.plans], without=pair)
        shape = (rows.shape[1], columns.shape[1])
        by_moves = sparse.coo_array((results, tuple(endings.moves[:, pair].T)), shape).tocsr()
        return np.asarray(rows @ (by_moves @ columns.T))

    def earnings(self, side: int, mixture: Sequence[np.ndarray]) -> np.ndarray:
        """What each of a team's players earns against the other teams' mixtures."""
        mixed = list(map(np.matmul, mixture, self.plans))
        return np.asarray(self.plans[side] @ self.tree.earnings(side, mixed))

    def nash_conv(self, mixture: Sequence[np.ndarray]) -> float:
        return max(float(self.tree.gain(list(map(np.matmul, mixture, self.plans)))), 0.0)

    def least_exploitable(self, allowed: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each team's weights for its `allowed` players. One list stands for every team."""
        search = functools.partial(least_exploitable.search, self.tree, turns=_TURNS)
        with waiting.task("finding the least exploitable mixture"):
            found, _ = jax.device_get(
                jax.jit(search)([x.astype(np.float32) for x in self.plans], allowed)
            )
        return [np.asarray(found[side % len(found)], float) for side in range(len(self.plans))]

    def ratings(
        self, mixture: Sequence[np.ndarray], members: Sequence[Sequence[int]]
    ) -> ExactRatings:
        """`members` are line-ups, each with the place of one player of every team."""
        sides = self.tree.sides
        mixed = list(map(Decisions.mixed, sides, self.strategies, mixture))
        lineups = (map(np.ndarray.__getitem__, self.strategies, places) for places in members)
        return {
            "nash_conv": self.tree.nash_conv(*mixed),
            "members_nash_conv": [self.tree.nash_conv(*lineup) for lineup in lineups],
            "value": float(self.tree.values(*mixed)[0]),
            "strategies": dict(zip(self._teams, map(_written, sides, mixed), strict=True)),
            "player_strategies": {
                team: [_written(side, strategy) for strategy in own]
                for team, side, own in zip(self._teams, sides, self.strategies, strict=True)
            },
        }


def _strategies(env: Solvable, side: int, policies: Sequence[Policy]) -> np.ndarray:
    """Each policy's probabilities, as it would be evaluated: [policy, situation, action].

    In a mixture, each part counts by its weight times its own chance of reaching the situation.
    """
    decisions, parts = env.tree.sides[side], [parts_of(policy) for policy in policies]
    single = [policy for own in parts for policy, _ in own]
    found = np.zeros((len(single), *decisions.legal.shape))
    for seat, places, params in batches(single):
        read = functools.partial(strategy, env, side, seat)
        each = jax.jit(lambda x, read=read: jax.lax.map(lambda one: read(one[0]), x))
        found[places] = each((params, np.array(places)))
    by_policy = np.split(
        found / found.sum(-1, keepdims=True), np.cumsum(list(map(len, parts)))[:-1]
    )
    weights = (np.array([weight for _, weight in own]) for own in parts)
    return np.stack([decisions.mixed(*x) for x in zip(by_policy, weights, strict=True)])


def _written(side: Decisions, strategy: np.ndarray) -> Strategy:
    rows = np.minimum(strategy, 1).tolist()  # rounding can pass 1, which OpenSpiel refuses
    met, names = collections.Counter[str](), []
    for name in side.names:  # a player that forgets has one name for several situations
        met[name] += 1
        names.append(name if met[name] == 1 else f"{name} #{met[name]}")
    by_name = dict(sorted(zip(names, rows, strict=True)))
    return by_name[""] if list(by_name) == [""] else by_name  # as in our matrix games
