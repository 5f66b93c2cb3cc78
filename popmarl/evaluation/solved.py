"""The exact results of some policies in a solved game, and the best mixture of them."""

import copy
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from popmarl.envs.games.tree import Decisions, GameTree, Solvable
from popmarl.evaluation import exact
from popmarl.evaluation.policy import Policy
from popmarl.evaluation.results import ExactRatings, Strategy
from popmarl.league import nash
from popmarl.league.payoff import against

_TOLERANCE = 1e-6  # of the table's range, and about what float32 can tell
_MAX_TURNS = 100_000
_TURNS_OF_MANY = 3000  # with more than two teams


def equilibrium(table: np.ndarray) -> list[np.ndarray]:
    """The Nash mixtures of the rows and of the columns of a table of win rates."""
    rows, columns = (jnp.ones(size, bool) for size in table.shape)
    centred = jnp.asarray(table - table.mean())  # so that float32 keeps the differences
    found = nash.solve(centred, rows, columns, _TOLERANCE, _MAX_TURNS)
    return [np.asarray(side, float) / np.asarray(side, float).sum() for side in found]


class SolvedGame:
    """`strategies` and `plans` are by team, and start with the axis [player]."""

    def __init__(self, env: Solvable, policies: Sequence[Sequence[Policy]]) -> None:
        self.tree, self._teams = GameTree(env), [team.name for team in env.teams]
        sides = zip(self.tree.sides, policies, strict=True)
        self.strategies = [exact.strategies(env, *side) for side in sides]
        self.plans = list(map(Decisions.plan, self.tree.sides, self.strategies))

    def among(self, kept: Sequence[Sequence[bool]]) -> "SolvedGame":
        """The same game with only the marked players of each team."""
        fewer = copy.copy(self)
        fewer.strategies, fewer.plans = (
            [x[np.array(own)] for x, own in zip(sides, kept, strict=True)]
            for sides in (self.strategies, self.plans)
        )
        return fewer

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

    def mixture(self) -> list[np.ndarray]:
        """Each team's weights for its players.

        With more than two teams, no quick method is sure to find an equilibrium. Regret matching
        (see `league/nash.py`) comes near one in poker, and `nash_conv` says how near.
        """
        if len(self.plans) == 2:
            return equilibrium(self.outcomes((0, 1)))
        now = [np.full(len(side), 1 / len(side)) for side in self.plans]
        regrets, totals = ([np.zeros_like(side) for side in now] for _ in range(2))
        mixed = list(map(np.matmul, now, self.plans))
        for turn in range(1, _TURNS_OF_MANY + 1):
            for side, plans in enumerate(self.plans):
                earned = plans @ self.tree.earnings(side, mixed)
                missed = earned - now[side] @ earned
                regrets[side] = np.maximum(regrets[side] + missed, 0)
                if (weights := np.maximum(regrets[side] + missed, 0)).any():
                    now[side] = weights / weights.sum()
                mixed[side] = now[side] @ plans
                totals[side] += turn**2 * now[side]
        return [side / side.sum() for side in totals]

    def nash_conv(self, mixture: Sequence[np.ndarray]) -> float:
        return self.tree.nash_conv(*self._mixed(mixture))

    def ratings(
        self, mixture: Sequence[np.ndarray], members: Sequence[Sequence[int]]
    ) -> ExactRatings:
        """`members` are line-ups, each with the place of one player of every team."""
        mixed, sides = self._mixed(mixture), self.tree.sides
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

    def _mixed(self, mixture: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(map(Decisions.mixed, self.tree.sides, self.strategies, mixture))


def _written(side: Decisions, strategy: np.ndarray) -> Strategy:
    names = [situation.name for situation in side.situations]
    rows = np.minimum(strategy, 1).tolist()  # rounding can pass 1, which OpenSpiel refuses
    by_name = dict(sorted(zip(names, rows, strict=True)))
    return by_name.get("") or by_name  # a matrix game has one situation, without a name
