"""Policies that search as they play, for the option `simulations`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import cast

from popmarl.core.errors import UserError, option
from popmarl.envs.model import require_searchable
from popmarl.envs.protocol import Env
from popmarl.learners.mixture import Mixture
from popmarl.learners.protocol import Learner, Player, uses_model
from popmarl.policies.policy import Lineup, Policy
from popmarl.runtime.memory import require_host_room
from popmarl.training.acting import Searcher, tree_bytes


@dataclass(frozen=True)
class Search:
    """With 0 simulations, it leaves every policy as it is."""

    env: Env
    simulations: int
    _made: dict[Policy, Policy] = field(default_factory=dict)

    def __call__(self, policy: Policy) -> Policy:
        """The policy with a search, if its learner has one. It is the same object every time."""
        if not (self.simulations and can_search(policy)):
            return policy
        player = policy._player
        searcher = Searcher(_learner(player), self.env, self.simulations)
        if isinstance(player, Mixture):  # which, in play, only asks its learner to act
            player = replace(player, learner=cast(Learner, searcher))
        else:
            player = searcher
        return self._made.setdefault(policy, replace(policy, _player=player))

    def lineup(self, lineup: Lineup) -> Lineup:
        return {team: list(map(self, side)) for team, side in lineup.items()}

    def require_possible(self, sides: Iterable[Iterable[Policy]], games: int) -> None:
        """For these players, in so many `games` at once."""
        if not self.simulations:
            return
        require_searchable(self.env, "A search", f"drop {option('simulations')}")
        if not any(can_search(policy) for side in sides for policy in side):
            raise UserError(
                f"None of these players can search. Name one that alphazero trained, or drop "
                f"{option('simulations')}."
            )
        what, needed = f"The trees of {games:,} searches", tree_bytes(self.env, self.simulations)
        require_host_room(games * needed, what, f"{option('simulations')} or {option('episodes')}")


def can_search(policy: Policy) -> bool:
    return uses_model(learner := _learner(policy._player)) or isinstance(learner, Searcher)


def _learner(player: Player) -> Player:
    return player.learner if isinstance(player, Mixture) else player
