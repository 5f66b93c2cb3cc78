"""The host's side of training: call the compiled rounds, and log and save while they run."""

import contextlib
import shlex
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import jax
import numpy as np
from rich.console import Console

from popmarl.envs.contract import check_shapes
from popmarl.errors import Interrupted, UserError
from popmarl.league.league import League
from popmarl.league.matchmaking import ranked
from popmarl.runs import checkpoints, tracking
from popmarl.runs.assembly import make_rounds
from popmarl.runs.config import Config, learners, round_steps, rounds_in
from popmarl.runs.folder import Folder
from popmarl.runs.journal import Journal, check_names
from popmarl.runs.origins import origins
from popmarl.runs.progress import Progress, say
from popmarl.runs.trainer import first_key
from popmarl.training.round import MAX_ROUNDS_PER_CALL, Report, Rounds, State

_CALL_SECONDS = 2.0  # short enough for a lively bar and a prompt Ctrl-C


@dataclass(frozen=True)
class _Call:
    """A finished call of the compiled rounds, copied to the host."""

    reports: Report
    count: int
    seconds: float
    to_save: State | None


def rounds_done(folder: Folder, config: Config) -> int:
    """The rounds that are saved in `folder`. Settings that ask for fewer are refused."""
    done = checkpoints.latest(folder.checkpoints) or 0
    if done > rounds_in(config, config.steps):
        taken = done * round_steps(config)
        raise UserError(f"{folder.path} has already taken {taken} steps. Raise steps.")
    return done


def train_in(folder: Folder, config: Config, console: Console, trust: bool) -> bool:
    """Start or continue the run in `folder`. Says whether there was anything left to train."""
    total, steps = rounds_in(config, config.steps), round_steps(config)
    done = rounds_done(folder, config)
    if done == total:
        folder.store(config)
        say(console, f"{folder.path} has finished its {done * steps:,} steps.")
        return False
    env = config.env.built
    check_shapes(env)
    rounds = make_rounds(config, config.devices, None if done else origins(config, trust))
    if config.pbt.enabled and rounds.trials:
        _warn_of_idle_pbt(rounds.trials.league)
    tracking.check(config)

    # Tracing finds the last kinds of mistake, so it comes before anything is written or compiled.
    start = jax.jit(rounds.init, out_shardings=rounds.shardings).lower(first_key(config))
    lowered = rounds.lower_scan(start.out_info)
    check_names(lowered.out_info[1])
    statistics = jax.eval_shape(lambda key: env.statistics(env.reset(key)), first_key(config))

    devices = list(rounds.placement.mesh.devices)
    state, saved = None, None
    if done:
        state, saved = checkpoints.restore(folder.checkpoints, done, rounds.shapes_on_host())
    folder.claim(config, devices)
    if not done:
        for log in folder.set_logs_aside():
            say(console, f"There is no checkpoint, so the run starts again. Its old log is {log}.")
    journal = Journal(folder, config, saved)
    say(
        console,
        f"{'Resuming' if done else 'Training'} {config.env.name} in {folder.path}: "
        f"{config.population} per team, {total * steps:,} steps each, "
        f"on {len(devices)} × {devices[0].device_kind}. Compiling...",
    )
    program = lowered.compile()
    state = rounds.to_devices(state) if state else start.compile()(first_key(config))

    with (
        tracking.tracker(config, folder) as track,
        Progress(console, total * steps, list(statistics)).shown() as progress,
        _deferred_signals() as signals,
    ):

        def write_up(call: _Call) -> None:
            for point in journal.add(call.reports, call.count, call.seconds):
                track(point)
                progress.note(point)
            members = config.population * len(learners(config))
            progress.advance(journal.rounds * steps, call.count * steps, call.seconds, members)
            if call.to_save:
                keep = config.checkpoint.keep
                checkpoints.save(folder.checkpoints, call.to_save, journal.saved(), keep)

        every = config.checkpoint.every_seconds
        _drive(rounds, program, state, total - done, every, signals, write_up)

    if signals:
        raise Interrupted(
            signals[0],
            f"Stopped and saved after {journal.rounds * steps:,} steps. "
            f"Continue with: popmarl resume {shlex.quote(str(folder.path))}",
        )
    return True


def _warn_of_idle_pbt(league: League) -> None:
    if ranked(league.matchmaker, league.population).sum() < 2:
        warnings.warn(
            "PBT ranks only main agents, and has too few to choose between. Raise population, or "
            "give more members that role.",
            stacklevel=2,
        )


def _drive(
    rounds: Rounds,
    program: Callable[..., tuple[State, Report]],
    state: State,
    left: int,
    save_seconds: float,
    signals: list[int],
    write_up: Callable[[_Call], None],
) -> None:
    """Play `left` rounds, or until a signal comes. The last call is always saved."""
    jax.block_until_ready(state)
    previous, count, more = None, 1, True
    began = last_save = time.perf_counter()
    while more:
        state, reports = program(state, np.int32(count))  # returns at once
        if previous:
            write_up(previous)
        reports, now = jax.device_get(reports), time.perf_counter()
        seconds, began, left = now - began, now, left - count
        more = left > 0 and not signals
        to_save = None
        if not more or now - last_save >= save_seconds:
            to_save, last_save = rounds.to_host(state), now
        previous = _Call(reports, count, seconds, to_save)
        fitting = int(count * min(_CALL_SECONDS, save_seconds) / seconds)
        count = min(max(fitting, 1), left, MAX_ROUNDS_PER_CALL)
    assert previous
    write_up(previous)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list, so that the run can be saved first."""
    received: list[int] = []
    earlier = {}
    if threading.current_thread() is threading.main_thread():  # no other may set handlers
        for number in (signal.SIGINT, signal.SIGTERM):
            earlier[number] = signal.signal(number, lambda number, _: received.append(number))
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
