"""`evaluate`, `rollout` and `watch`: games between policies that have stopped learning."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict, TypeVar, Unpack, overload

from pydantic import Field

from popmarl.config.components import as_table, is_users_code, label, unknown_name
from popmarl.config.make_env import load_env
from popmarl.config.registry import ENVS
from popmarl.config.schema import Text
from popmarl.config.validation import validated
from popmarl.core.errors import UserError, option
from popmarl.core.field_types import Count, Seed, Share, SimulationsOrNone
from popmarl.core.hooks import implements
from popmarl.envs.protocol import Env, game_type_of
from popmarl.envs.unused_options import changed_options
from popmarl.evaluation import footage
from popmarl.matches import recording, scores
from popmarl.matches.results import Scores
from popmarl.matches.scores import Seating
from popmarl.matches.table import Columns, table_of
from popmarl.matches.worst_levels import worst_returns
from popmarl.players.saved_run import SavedRun
from popmarl.players.seating import seating
from popmarl.players.who import Finder, Players, PlayerSpec
from popmarl.policies import exported
from popmarl.policies.policy import Lineup, Policy, matchups, standing
from popmarl.policies.search import Search
from popmarl.runtime import waiting
from popmarl.storage import files, player_names
from popmarl.storage.folder import Folder

_WATCHED_EPISODES = 4


class PlayOptions(TypedDict, total=False):
    """The keyword arguments that `evaluate`, `watch` and `rollout` share.

    Their target is a run, a folder, an exported file or an environment. Players are given as a
    name such as "runs/a:hiders/3", a `Run`, a `Policy`, or a dictionary of policies by team.
    """

    policy: PlayerSpec | None
    """Who is scored. By default a run's members, a file's policy, or else `random`."""
    against: PlayerSpec | None
    """Each team's opponent. By default the teams play each other."""
    partner: PlayerSpec | None
    """Who takes all but one of the scored team's seats."""
    team: str | None
    """The only team that `policy` plays for."""
    env: Mapping[str, Any]
    """Changes to the environment's options."""
    seed: int
    """Decides the episodes. 0 by default."""
    greedy: bool | None
    """Whether to take the best action, or to sample one. By default the learner decides."""
    simulations: int
    """Players that can search do so, with this many simulations for each move. 0 by default."""
    max_steps: int
    """The steps after which an episode is cut off. 100,000 by default."""
    trust: bool
    """Whether to import the code that a run or a policy names."""


class RunPlayOptions(PlayOptions, total=False):
    episodes: int


class RunScoreOptions(RunPlayOptions, total=False):
    worst: float | None


@dataclass(frozen=True)
class Options:
    """The same once they are checked, with their defaults."""

    episodes: Annotated[Count, Field(le=10_000_000)]
    policy: Any = None
    against: Any = None
    partner: Any = None
    team: Text | None = None
    env: dict[str, Any] = field(default_factory=dict)
    seed: Seed = 0
    greedy: bool | None = None
    simulations: SimulationsOrNone = 0
    max_steps: Count = scores.STEP_CAP
    trust: bool = False


@dataclass(frozen=True)
class ScoreOptions(Options):
    worst: Annotated[Share, Field(gt=0)] | None = None


@dataclass(frozen=True)
class RolloutOptions(Options):
    table: bool = False


T = TypeVar("T", bound=Options)


def _checked(kind: type[T], options: Mapping[str, Any]) -> T:
    if not isinstance(options.get("env", {}), Mapping):
        raise UserError(
            "Here `env` is a dictionary of changes to the game's options. If a run needs your "
            "own class, open it with popmarl.load(path, env=MyClass), and pass that run."
        )
    return validated(kind, options, "")


def evaluate(
    target: Any,
    /,
    *,
    episodes: int = scores.EPISODES,
    worst: float | None = None,
    **options: Unpack[PlayOptions],
) -> Scores:
    """Scores on a run's environment, or on any other. Each member plays `episodes`.

    Those are complete episodes, spread evenly over the member's opponents. With `worst`, such as
    0.1, it also gives the return on that share of as many levels. The result is the dictionary that
    `popmarl eval --json` prints.
    """
    given = _checked(ScoreOptions, {"episodes": episodes, "worst": worst, **options})
    _, seated, run, search = _participants(target, given)
    how = (given.episodes, given.seed, given.greedy, given.max_steps)
    result = scores.score(seated.env, seated.policy, seated.against, *how)
    for team, figures in result["teams"].items() if run else ():
        assert run
        side = seated.policy[team]
        if (policy := search(run.policy(side[0].team.name))) in side:
            earned = figures["members"][side.index(policy)]
        else:  # a mixture meets the opponents that the members met
            own = scores.score(seated.env, {team: [policy]}, seated.against or seated.policy, *how)
            earned = own["teams"][team]["return_mean"]
        assert earned is not None
        figures["result"] = {"name": policy.name, "return_mean": earned}
    for team, mean in (worst_returns(seated, given.worst, *how) if given.worst else {}).items():
        result["teams"][team]["worst_return"] = mean
    return result


@overload
def rollout(
    target: Any,
    /,
    *,
    episodes: int = 1,
    table: Literal[False] = False,
    **options: Unpack[PlayOptions],
) -> list[recording.Episode]: ...


@overload
def rollout(
    target: Any, /, *, episodes: int = 1, table: Literal[True], **options: Unpack[PlayOptions]
) -> Columns: ...


def rollout(
    target: Any, /, *, episodes: int = 1, table: bool = False, **options: Unpack[PlayOptions]
) -> list[recording.Episode] | Columns:
    """Whole episodes, step by step. Or as a `table`, columns with a row for each agent and step.

    Each episode has `states`, and by team `observations`, `actions` and `rewards`. A run's members
    take turns, and the table's column `player` says who played.
    """
    given = _checked(RolloutOptions, {"episodes": episodes, "table": table, **options})
    seated = _participants(target, given)[1]
    played = _episodes(seated.env, lineups := _lineups(seated), given)
    if given.table:
        return table_of(seated.env, lineups, played, given.episodes)
    what = f"{given.episodes:,} such episodes"
    return recording.all_that_fit(played, given.episodes, what)


def watch(
    target: Any,
    /,
    out: str | Path | None = None,
    *,
    episodes: int | None = None,
    size: int | None = None,
    speed: float | None = None,
    frames: int | None = None,
    **options: Unpack[PlayOptions],
) -> Path:
    """Draw some episodes, and give the file's path. `out` may end in .gif, .mp4 or .png.

    `size` is a frame's height in pixels, and `speed` a multiple of the game's own pace. A PNG is a
    strip, with `frames` of each episode side by side.
    """
    suffix = Path(out or "watch.gif").suffix.lower()
    if episodes is None:
        episodes = 1 if suffix == footage.STRIP else _WATCHED_EPISODES
    given = _checked(Options, {"episodes": episodes, **options})
    look = validated(footage.Look, {"size": size, "speed": speed, "frames": frames}, "")
    footage.require_writable(suffix, look)
    env, seated, *_ = _participants(target, given)
    if not implements(env, Env.render):
        raise UserError(
            "This game can't be drawn. Score it with `popmarl eval`, or if it is your own, give it "
            "a render(state) method."
        )
    path = files.destination(out, "watch.gif", suffixes=footage.SUFFIXES)
    if suffix == footage.GIF:
        most = footage.steps_in_gif(env, given.episodes, look)
        given = replace(given, max_steps=min(given.max_steps, most))
    played = _episodes(seated.env, _lineups(seated), given)
    if given.partner is not None:
        played = (episode._replace(states=episode.states.game) for episode in played)
    with waiting.task("drawing episodes") as task:
        footage.write(env, task.count(played, given.episodes), given.episodes, path, look)
    return path


def _lineups(seated: Seating) -> list[Lineup]:
    _, policy, against = seated
    lineups = [policy] if against is None else list(matchups(policy, against).values())
    return list(map(standing, lineups))


def _episodes(env: Env, lineups: list[Lineup], given: Options) -> Iterator[recording.Episode]:
    return recording.record(env, lineups, given.episodes, given.seed, given.greedy, given.max_steps)


def _participants(target: Any, given: Options) -> tuple[Env, Seating, SavedRun | None, Search]:
    """The game, who plays it, the run if it is its members who are scored, and their search."""
    env, own = open_target(target, given.env, find := Finder(given.trust))
    scored = find(own if given.policy is None else given.policy, env)
    search = Search(env, given.simulations)
    if isinstance(given, ScoreOptions) and given.against is given.partner is None:
        _refuse_strangers(env, scored)

    def lineup(named: PlayerSpec | None) -> Lineup:
        found = scored if named is given.policy else find(own if named is None else named, env)
        return search.lineup(found.lineup(env))

    seated = seating(env, lineup, given.policy, given.against, given.partner, given.team)
    sides = [*seated.policy.values(), *(seated.against or {}).values()]
    search.require_possible(sides, min(given.episodes, scores.MAX_BATCH))
    return env, seated, None if scored.member else scored.run, search


def _refuse_strangers(env: Env, scored: Players) -> None:
    """Each member meets all of the other team's, so most of these games would be cross-play."""
    if len(runs := scored.runs) < 2 or game_type_of(env) != "cooperative":
        return
    if sum(map(runs[0].plan.learns, scored.teams)) > 1:
        raise UserError(
            f"The teams of different seeds in {runs[0].path.parent} never trained together. Name "
            f"one seed, such as {runs[0].path}, or use `popmarl report` or `popmarl league`."
        )


def open_target(target: Any, options: Mapping[str, Any], find: Finder) -> tuple[Env, PlayerSpec]:
    """The environment to play in, and who plays there by default."""
    if "name" in options:
        raise UserError("env.name can't be set here. Name the environment in place of the run.")
    if isinstance(target, Policy):
        raise UserError("A Policy is not a game. Name one first, and pass this as `policy`.")
    own = target
    if isinstance(target, str | Path) and target not in ENVS.built_in:
        if policies := player_names.policy_files(target):
            return exported.open_env(policies[0], find.trust, options), target
        if Folder(target).path.exists():
            own, target = Path(target), find.runs_in(Folder(target))[0]
        elif ":" in str(target) and Folder(str(target).rpartition(":")[0]).holds_run():
            raise UserError(
                f"{target} is part of a run. Name the folder, "
                f"and add {option('policy', str(target))}."
            )
        elif not (ENVS.has(label(str(target))) or is_users_code(str(target))):
            not_an_env = unknown_name(ENVS, str(target))
            raise UserError(f"There is no run folder at {target}, and no such file. {not_an_env}")
    if not isinstance(target, SavedRun):
        return load_env(as_table(target) | dict(options)), "random"
    stored = target.plan.env_setting
    options = changed_options(stored.name, stored.options, options)
    return load_env(as_table(stored.named) | options), own
