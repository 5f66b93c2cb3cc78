"""A walk through every history of an OpenSpiel game, which writes its rules down as tables.

A *node* is a position in which somebody decides, or the game is over. An *edge* is one action by
each of those who decide. It leads to a run of neighbouring nodes, among which chance picks one.
"""

import collections
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from popmarl.core.errors import UserError
from popmarl.envs.games.tree import Decisions, Situations

MAX_HISTORIES = 1_000_000
MAX_NUMBERS = 100_000_000  # in the views and masks of all the players
_PROBES = 16
_SURELY_MORE = 1000  # times the limit. An estimate is this far too high at most once in so many.


class Knowledge(NamedTuple):
    """All that one player may know in some node: [row]. Row 0, of zeros, is for the game's end."""

    views: np.ndarray
    legal: np.ndarray  # [row, action] bool. There is no legal action off turn.


class Tables(NamedTuple):
    rows: np.ndarray  # [node, player] in each one's `Knowledge`
    returns: np.ndarray  # [node, player] so far
    first_edge: np.ndarray  # [node]. Edge 0 starts the game, and stands in where it is over.
    runs: np.ndarray  # [edge + 1] the first node of each edge's run, which ends the one before
    luck: np.ndarray  # [node] the chance of the nodes before it in its run
    knowledge: tuple[Knowledge, ...]  # by player
    # For solving it
    last_moves: np.ndarray  # [node, player] as the `decisions` number them
    chance: np.ndarray  # [node] of all the luck on the way there
    decisions: tuple[Decisions, ...]  # by player


def written_out(game: Any) -> Tables:
    _require_small(game)
    players = [_Player(game, number) for number in range(game.num_players())]
    waiting: collections.deque[Any] = collections.deque()
    rows, returns, first_edge, runs, luck, last_moves, chance = ([] for _ in range(7))  # type: ignore[var-annotated]

    def add_edge(state: Any, moves: Sequence[int], reach: float) -> None:
        runs.append(len(luck))
        so_far = 0.0
        for after, share in _after_chance(state):
            waiting.append(after)
            luck.append(so_far)
            last_moves.append(moves)
            chance.append(reach * share)
            so_far += share

    add_edge(game.new_initial_state(), [0] * len(players), 1.0)
    starts = len(waiting)
    while waiting:
        node, state = len(rows), waiting.popleft()
        # An episode takes at least one step, and earns nothing before it.
        returns.append(state.returns() if node >= starts else [0.0] * len(players))
        if state.is_terminal() and node >= starts:
            rows.append([0] * len(players))
            first_edge.append(0)
            continue
        seen = [x.enter(state, node, last_moves[node][x.number]) for x in players]
        rows.append([row for row, _ in seen])
        first_edge.append(len(runs))
        for choice in itertools.product(*(options for _, options in seen)):
            actions, moves = zip(*choice, strict=True)
            add_edge(_after(state, actions), moves, chance[node])
    return Tables(
        rows=np.array(rows, np.int32),
        returns=np.array(returns),
        first_edge=np.array(first_edge, np.int32),
        runs=np.array([*runs, len(luck)], np.int32),
        luck=np.array(luck, np.float32),
        knowledge=tuple(player.knowledge() for player in players),
        last_moves=np.array(last_moves, np.int32),
        chance=np.array(chance),
        decisions=tuple(player.situations.decisions() for player in players),
    )


class _Player:
    """Gathers what one player knows, as the walk goes."""

    def __init__(self, game: Any, number: int) -> None:
        kind, self._game, self.number = game.get_type(), game, number
        self._is_named = kind.provides_information_state_string
        self._tensor = "information_state" if kind.provides_information_state_tensor else None
        self._tensor = self._tensor or ("observation" if kind.provides_observation_tensor else None)
        if not (self._is_named or kind.information.name == "PERFECT_INFORMATION"):
            raise UserError(
                f"OpenSpiel doesn't say what the players of {game} know. Choose a game that has "
                "information states."
            )
        self.situations = Situations(game.num_distinct_actions())
        self._rows: dict[tuple[str, tuple[int, ...], int], int] = {}
        self._depths = [0]  # by move: how many the player has then made
        self._views: list[np.ndarray] = []

    def enter(self, state: Any, node: int, last: int) -> tuple[int, list[tuple[int, int]]]:
        """Its row in that node, and its options: each an action, and its last move after that."""
        number = self.number
        name = state.information_state_string(number) if self._is_named else state.history_str()
        legal = () if state.is_terminal() else tuple(state.legal_actions(number))
        row = self._rows.setdefault((name, legal, self._depths[last]), len(self._rows) + 1)
        if row > len(self._views):
            view = getattr(state, f"{self._tensor}_tensor")(number) if self._tensor else ()
            self._views.append(np.array(view, np.float32))
            self._require_room(len(view) or row)
        if not legal:
            return row, [(-1, last)]  # OpenSpiel's own "no action"
        first = self.situations.enter(name, np.int32(node), last, legal)
        if first == len(self._depths):
            self._depths += [self._depths[last] + 1] * len(legal)
        return row, list(zip(legal, itertools.count(first)))

    def knowledge(self) -> Knowledge:
        """Without a tensor, a view has one bit for each row.

        An observation may not show how near the end is, so it gets a count of the player's moves.
        """
        views = np.stack(self._views) if self._tensor else np.eye(len(self._rows), dtype=bool)
        if self._tensor == "observation":
            depths = np.array([depth for _, _, depth in self._rows])
            views = np.hstack([views, depths[:, None] == np.arange(depths.max() + 1)])
        views = views.astype(bool) if (views.astype(bool) == views).all() else views
        legal = np.zeros((len(views) + 1, self.situations.actions), bool)
        for (_, actions, _), row in self._rows.items():
            legal[row, list(actions)] = True
        return Knowledge(np.pad(views, ((1, 0), (0, 0))), legal)

    def _require_room(self, view: int) -> None:
        each = self._game.num_players() * (view + self.situations.actions)
        if len(self._rows) * each > MAX_NUMBERS:
            raise _too_large(self._game, f"{MAX_NUMBERS:,} numbers in its views and masks")


def _after(state: Any, actions: Sequence[int]) -> Any:
    if state.is_terminal():
        return state
    if not state.is_simultaneous_node():
        return state.child(actions[state.current_player()])
    after = state.clone()
    after.apply_actions(list(actions))
    return after


def _after_chance(state: Any) -> Iterator[tuple[Any, float]]:
    """The nodes that may come next, each with its chance."""
    if not state.is_chance_node():
        yield state, 1.0
        return
    for outcome, share in state.chance_outcomes():
        for after, rest in _after_chance(state.child(outcome)) if share else ():
            yield after, share * rest


def _require_small(game: Any) -> None:
    """A few random games show a huge one at once (Knuth, 1975). Any other is counted."""
    refusal = _too_large(game, f"{MAX_HISTORIES:,} histories")
    luck = random.Random(0)
    for _ in range(_PROBES):
        state, estimate = game.new_initial_state(), 1
        while not state.is_terminal():
            if (estimate := estimate * _branches(state)) > _PROBES * _SURELY_MORE * MAX_HISTORIES:
                raise refusal
            state.apply_action(luck.choice(state.legal_actions()))
    waiting, count = [game.new_initial_state()], 1
    while waiting:
        state = waiting.pop()
        if (count := count + _branches(state)) > MAX_HISTORIES:
            raise refusal
        waiting += (x for x in map(state.child, state.legal_actions()) if not x.is_terminal())


def _branches(state: Any) -> int:
    """Where all move at once, the list of their joint actions may be too long to make."""
    if not state.is_simultaneous_node():
        return len(state.legal_actions())
    return math.prod(len(state.legal_actions(x)) or 1 for x in range(state.num_players()))


def _too_large(game: Any, limit: str) -> UserError:
    return UserError(
        f"{game} has over {limit}, which is the limit. Choose a smaller game, or smaller "
        "parameters."
    )
