"""The training of seeds that share a program: take over their folders, play, and finish."""

import functools
import itertools
import warnings
from collections.abc import Mapping

from popmarl.callbacks.base import CallbackList, following
from popmarl.callbacks.progress import ProgressBar
from popmarl.core.errors import Failure, Interrupted, UserError
from popmarl.core.hooks import implements
from popmarl.envs.protocol import Env
from popmarl.evaluation.api import watch
from popmarl.players.members import results_of
from popmarl.players.saved_run import SavedRun
from popmarl.runner import borrowed, divergence, loop
from popmarl.runner.launch import Launch, Seed
from popmarl.runner.recorder import Recorder
from popmarl.runner.resume_checks import news_of_horizon, require_same_members
from popmarl.runtime import cluster, waiting
from popmarl.runtime.screen import say
from popmarl.storage import checkpoints, files, logs
from popmarl.storage.metrics_writer import Journal, last_labels
from popmarl.training.round import State

_GIFS = 8  # seeds of a list


def wrap_up(seed: Seed, launch: Launch) -> None:
    """For a run that has no rounds left to play."""
    run = seed.run
    cluster.run_on_leader(lambda: run.folder.store(run.plan))
    say(launch.console, f"{run.path} has finished its {run.steps:,} steps.")
    with following({run: launch.callbacks_of(seed, None)}):
        _write_gifs([run], launch, anew=False)


def train_batch(seeds: Mapping[int, Seed], launch: Launch) -> list[divergence.Diverged]:
    """Start or continue these seeds, by lane. Gives an error for each that has diverged."""
    compiled, states, journals = launch.compiled, {}, {}
    for lane, seed in seeds.items():  # a save that doesn't fit is refused before any writing
        if seed.done:
            states[lane], journals[lane] = compiled.read_save(seed.run.folder, seed.done)
            if not seed.run.folder.trained_with():
                require_same_members(seed.run.folder, seed.run.plan, compiled.rounds, states[lane])
            if lane not in compiled.sharding.own_lanes:
                del states[lane]
    cluster.run_on_leader(launch.claim_parent)
    if launch.several and not all(seed.done for seed in seeds.values()):  # for the later batches
        cluster.run_on_leader(lambda: borrowed.keep(launch.borrowed, launch.plan, launch.folder))
    for lane, seed in seeds.items():
        _take_over(seed.run, launch, journals.get(lane))
    _announce(seeds, launch)
    starts = [seed.done for seed in seeds.values()]
    bar = ProgressBar(launch.console, launch.plan, starts.count(min(starts)))
    recorders = {
        lane: Recorder(seed.run, launch.callbacks_of(seed, bar), journals.get(lane), launch.several)
        for lane, seed in seeds.items()
    }

    with following({recorder.run: recorder.callbacks for recorder in recorders.values()}):
        signal = _play(seeds, recorders, states, launch)
        lost = []
        for recorder in recorders.values():
            if team := recorder.lost_team:
                lost.append(divergence.of_team(recorder.run.folder, launch.plan, team))
                recorder.callbacks.divergence = lost[-1]
        sound = [recorder for recorder in recorders.values() if not recorder.lost_team]
        _raise_if_cut_short([x.callbacks for x in recorders.values()], sound, signal, launch)
        for run in (x.run for x in sound if x.run.steps < launch.plan.steps):
            say(launch.console, f"{run.path}: " * launch.several + _stopped(run.steps, launch))
        _write_gifs([recorder.run for recorder in sound], launch, anew=True)
    return lost


def _play(
    seeds: Mapping[int, Seed],
    recorders: Mapping[int, Recorder],
    states: dict[int, State],
    launch: Launch,
) -> int | None:
    """Gives the number of the signal that stopped it, if any.

    The seeds of a program keep in step. If they were saved after different numbers of rounds, those
    that are behind go first, and each of the others joins in when they have caught up with it.
    """
    compiled, plan = launch.compiled, launch.plan
    starts = sorted({seed.done for seed in seeds.values()})
    with waiting.shown_on(launch.console):
        compiled.compile(with_init=starts[0] == 0)
    # Only the leader fills JAX's compilation cache, so it can be ready long before the others.
    # A program on CPUs waits just 30 seconds for them at its first exchange, so they meet here.
    may_stop = cluster.all_gather(any(seed.may_stop for seed in seeds.values()))[0]
    log_rounds = plan.log_rounds if may_stop else None
    profile = seeds[min(seeds)].run.folder.profile if plan.log.profile else None

    def state_at(rounds: int, lanes: list[int]) -> State:
        if not rounds:
            return compiled.start({lane: seeds[lane].number for lane in lanes})
        own = [lane for lane in lanes if lane in compiled.sharding.own_lanes] or lanes[:1]
        for lane in own - states.keys():
            states[lane], _ = compiled.read_save(seeds[lane].run.folder, rounds)
        return compiled.restore({lane: states.pop(lane) for lane in own})

    for start, stop in itertools.pairwise([*starts, plan.rounds]):
        live = {n: x for n, x in recorders.items() if seeds[n].done <= start and x.goes_on}
        pacing = loop.Pacing(
            plan.checkpoint.every_seconds, log_rounds, profile, compiled.panel_rounds
        )
        signal = loop.train_loop(
            compiled.play,
            compiled.to_host,
            state_at(start, list(live)),
            range(start, stop),
            live,
            pacing,
            plan.tests and loop.Testing(compiled.test, plan.tests.rounds, plan.rounds),
        )
        if profile and profile.exists():  # the run may have stopped before it
            say(launch.console, f"The profile of a round is in {profile}.")
            profile = None
        # Here they meet again, so no process goes on before the last save is whole.
        failed = any(recorder.callbacks.error for recorder in live.values())
        failures, received = zip(*cluster.all_gather([failed, signal or 0]), strict=True)
        if any(failures) or any(received):
            return max(received) or None
    return None


def _raise_if_cut_short(
    callbacks: list[CallbackList], sound: list[Recorder], signal: int | None, launch: Launch
) -> None:
    steps = [x.run.steps for x in sound]
    stopped = _stopped(min(steps), launch) if steps else "Stopped, after a team had diverged."
    error = next((own.error for own in callbacks if own.error), None)
    failed = cluster.all_gather(error is not None)[0]
    if error:
        error.add_note(stopped)
        raise error
    if failed:
        raise Failure(f"A callback has failed in the first process. {stopped}")
    if signal:
        raise Interrupted(signal, stopped)


def _stopped(steps: int, launch: Launch) -> str:
    return f"Stopped and saved after {steps:,} steps. {launch.to_resume}"


def _take_over(run: SavedRun, launch: Launch, saved: Journal | None) -> None:
    """The first writing to the folder. `saved` is the journal of the save to go on from."""
    folder, plan, console = run.folder, run.plan, launch.console
    done = saved["rounds"] if saved else 0

    def prepare() -> None:
        if saved:
            logs.cut(folder.logs, done * plan.round_steps, last_labels(saved))
            launch.tell_once(news_of_horizon(folder, plan))
        folder.claim(plan, launch.devices)
        checkpoints.tidy(folder.checkpoints, done)
        if not done:
            borrowed.keep(launch.borrowed, plan, folder)
        for log in () if done else folder.set_logs_aside():
            say(console, f"There is no checkpoint, so the run starts again. Its old log is {log}.")

    cluster.run_on_leader(prepare)
    if not all(cluster.all_gather(folder.holds_run())):
        raise UserError(
            f"Not every process sees {folder.path}. Choose a folder on a shared file system."
        )


def _announce(seeds: Mapping[int, Seed], launch: Launch) -> None:
    plan, devices = launch.plan, launch.devices
    verb = "Resuming" if any(seed.done for seed in seeds.values()) else "Training"
    together = f"{len(seeds)} of {len(launch.runs)} seeds at once, " * launch.several
    say(
        launch.console,
        f"{verb} {plan.env_setting.name} in {launch.folder.path}: {together}"
        f"{plan.population} member{'s' * (plan.population > 1)} per team, "
        f"{plan.rounds * plan.round_steps:,} steps each, "
        f"on {len(devices)} × {devices[0].device_kind}. Compiling...",
    )


def _write_gifs(runs: list[SavedRun], launch: Launch, anew: bool) -> None:
    """Drawing one can take longer than a GPU needs to train its seed, so only the first get one."""
    first = launch.runs[:_GIFS]

    def write(run: SavedRun) -> str | None:
        """Gives who is shown, if there is a GIF."""
        exists = (gif := run.folder.gif).exists()
        if not (anew if exists else run in first):
            return "the trained agents" if exists else None
        results = results_of(run)
        if files.is_foreign(gif):
            files.set_aside(gif)
        watch(run, gif, policy=results)
        return " and ".join(policy.name for policy in results.values())

    for run in runs if implements(launch.plan.env, Env.render) else ():
        try:
            with waiting.shown_on(launch.console):
                shown = cluster.run_on_leader(functools.partial(write, run))
            if shown:
                say(launch.console, f"Watch {shown}: {run.folder.gif}")
        except UserError as error:  # the run is saved, and later seeds are waiting
            warnings.warn(f"{run.folder.gif} was not drawn. {error}", stacklevel=2)
