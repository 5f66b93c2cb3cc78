"""A stored run, whose members are read from its newest checkpoint."""

import functools
from pathlib import Path

import jax

from popmarl.config.assembly import make_rounds
from popmarl.config.plan import Plan
from popmarl.core.errors import UserError
from popmarl.core.field_types import Table
from popmarl.league.league import LeagueState
from popmarl.players.members import Members, without_experience
from popmarl.runtime import program_cache
from popmarl.storage import checkpoints
from popmarl.storage.folder import Folder
from popmarl.storage.seeds import require_saved
from popmarl.storage.stored_settings import require_own
from popmarl.training.program import Program
from popmarl.training.round import State


class SavedRun(Members):
    """A run as it stood at its newest checkpoint, when that was first needed."""

    def __init__(self, folder: Folder, plan: Plan) -> None:
        if not isinstance(plan.seed, int):
            raise several_seeds(folder.path, folder.of_seed(plan.seed[0]).path)
        super().__init__(plan)
        self.folder, self.path = folder, folder.path

    def _about(self, team: str) -> Table:
        about = super()._about(team)
        return about and {"seed": self.plan.seed} | about

    @property
    def _env_version(self) -> object:
        return self.folder.record().get("env_version")

    def _forget(self) -> None:
        """Read the newest checkpoint again, when it is next needed."""
        for cached in ("_state", "_rounds", "_league", "_lineup", "_scores", "_mixtures"):
            vars(self).pop(cached, None)

    @functools.cached_property
    def _league(self) -> LeagueState:
        return self._state.league

    @functools.cached_property
    def _state(self) -> State:
        require_own(self.folder, self.plan.settings)
        rounds = make_rounds(self.plan, own_device=True)
        whole = program_cache.kept(
            program_cache.key_of("state", Program(rounds).identity),
            lambda: jax.eval_shape(lambda: rounds.init(jax.random.key(0))),
        )
        players = self.plan.players
        lean = {team: without_experience(x, players[team]) for team, x in whole.members.items()}
        shapes = whole._replace(members=lean)
        state = checkpoints.restore_latest(self.folder.checkpoints, rounds.league, shapes)
        if not state:
            require_saved(self.folder)  # which says why there is none
            return self._state  # the first has just been written
        return state


def several_seeds(path: Path, example: Path) -> UserError:
    return UserError(f"{path} holds one run per seed. Name one, such as {example}.")


def note_save(run: SavedRun, rounds: int, league: LeagueState | None = None) -> None:
    """Tell the run of its newest checkpoint, and of what need not be read back from there."""
    run._forget()
    run._rounds = rounds
    if league:
        run._league = league


def league_of(run: SavedRun) -> LeagueState:
    return run._league
