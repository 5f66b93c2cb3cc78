"""The state of one member's games."""

from typing import Any, NamedTuple

from jax import Array

from popmarl.experience import PyTree
from popmarl.training.opponents import Opponents


class StepState(NamedTuple):
    """The part of one member's games that a step reads and changes: [env]."""

    state: PyTree
    over: Array  # bool: the game restarts before its next step
    length: Array
    earned: Array  # the return so far, averaged over the member's agents
    memory: PyTree
    level: Any  # the `Level` that is being played, under a curriculum
    others: tuple[tuple[Array, PyTree], ...]  # each one's `on_outgoing` and `memory`


class RolloutState(NamedTuple):
    """One member's games: [env]. The fields that `StepState` has are described there."""

    state: PyTree
    observations: Any  # by team; None within a round, where `Rollout.without_unused` says so
    over: Array
    length: Array
    earned: Array
    memory: PyTree
    held: Any  # a `PendingDecision`; None likewise
    opponents: tuple[Opponents, ...]  # each rival's, and then any partners
    level: Any = None
    dealt: Any = None  # the `Level` on which a game restarts in this round

    @property
    def playing(self) -> StepState:
        own = (getattr(self, name) for name in StepState._fields[:-1])
        others = tuple((facing.on_outgoing, facing.memory) for facing in self.opponents)
        return StepState._make([*own, others])

    def with_playing(self, playing: StepState) -> "RolloutState":
        facing = tuple(
            own._replace(on_outgoing=on_outgoing, memory=memory)
            for own, (on_outgoing, memory) in zip(self.opponents, playing.others, strict=True)
        )
        own: dict[str, Any] = dict(zip(StepState._fields[:-1], playing, strict=False))
        return self._replace(**own, opponents=facing)
