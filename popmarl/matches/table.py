"""Recorded episodes as one table, with a row for each agent and step.

The columns are `episode`, `step`, `team`, `player`, `agent`, `active`, `action` and `reward`. An
action in parts has `action_0`, `action_1` and so on. A column that a team lacks is NaN in its rows.

`player` is who played for the row's team in that episode, such as `random`, or `hiders/3` for
member 3 of its run. A run's members take turns, unless `policy` names one.

A game adds columns with its hook `table_columns`. They describe the state in which the action was
chosen. The report draws maps from `x` and `y`, and from any pair `NAME_x` and `NAME_y`. There `y`
runs upwards, unless it is always a whole number, as a grid's rows are.

Hide-and-seek adds these:

- `x`, `y`: the agent's place. On a grid, its column and its row.
- `sees`, `is_seen`: whether it sees an opponent, and whether one sees it.
- `ramp_0_x`, `ramp_0_y`, `box_0_x` and so on: each object's place. Crates are the last boxes.
- `ramp_0_lock`, `box_0_lock` and so on: 1 if the hiders have locked it, −1 if the seekers have,
  and else 0.
- `z`, `held`, only in physics: the agent's height, and what it held in the step before. 0 is the
  ramp, 1 is `box_0`, and −1 is nothing.
"""

from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np

from popmarl.arrays.trees import take
from popmarl.core.errors import UserError
from popmarl.envs.protocol import Env
from popmarl.matches.recording import Episode, all_that_fit, players_in, steps_of
from popmarl.policies.policy import Lineup

Columns = dict[str, np.ndarray]
_OURS = ("episode", "step", "team", "player", "agent", "active", "action", "reward")
_COPIES = 2  # of the rows, while they are joined


def table_of(
    env: Env, lineups: Sequence[Lineup], episodes: Iterable[Episode], count: int
) -> Columns:
    """In the order of episode, step, team and agent. A column that a team lacks is NaN there."""
    describe = jax.jit(jax.vmap(env.table_columns))

    def rows_of(number: int, episode: Episode) -> Columns:
        steps = steps_of(episode)
        # Episodes of about the same length share one compiled program.
        times = np.minimum(np.arange(1 << (steps - 1).bit_length()), steps - 1)
        described = take(jax.device_get(describe(take(episode.states, times))), slice(steps))
        players, teams = players_in(lineups, number), (team.name for team in env.teams)
        own = _joined([_rows(x, players[x].name, episode, described.get(x, {})) for x in teams])
        order = np.argsort(own["step"], kind="stable")
        return {"episode": np.full(len(order), number)} | {x: own[x][order] for x in own}

    parts = (rows_of(*numbered) for numbered in enumerate(episodes))
    return _joined(all_that_fit(parts, count, f"A table of {count:,} episodes", _COPIES))


def _rows(team: str, player: str, episode: Episode, described: Columns) -> Columns:
    step, agent = map(np.asarray, np.indices(shape := episode.rewards[team].shape))
    columns: Columns = {"step": step, "team": np.full(shape, team)}
    columns |= {
        "player": np.full(shape, player),
        "agent": agent,
        "active": np.asarray(episode.observations[team].active),
        **dict(_by_part(episode.actions[team])),
    }
    columns["reward"] = episode.rewards[team]
    for name, values in described.items():
        if name in (*_OURS, *columns) or values.shape not in (shape, shape[:1]):
            raise UserError(
                f"The game's column {name!r} needs one number, or one for each agent, and a name "
                f"that is none of {', '.join(_OURS)}. Change its table_columns(state)."
            )
        columns[name] = np.broadcast_to(values.reshape(len(values), -1), shape)
    return {name: values.ravel() for name, values in columns.items()}


def _by_part(actions: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    if actions.ndim == 2:
        yield "action", actions
    else:
        yield from ((f"action_{n}", x) for n, x in enumerate(np.moveaxis(actions, -1, 0)))


def _joined(parts: list[Columns]) -> Columns:
    def column(part: Columns, name: str) -> np.ndarray:
        return part[name] if name in part else np.full(len(part["step"]), np.nan, np.float32)

    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([column(part, name) for part in parts]) for name in names}
