"""What a game may promise about when things happen in it. Training then leaves out some work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """An environment's optional `timing`. The defaults promise nothing."""

    exact_steps: int | None = None  # every episode ends after just so many
    time_limit: int | None = 1  # no episode is truncated after fewer steps; None if none ever is
    stays_active: bool = False  # an agent that has been active stays so until the episode ends

    def most_truncations(self, steps: int) -> int:
        """Of one game, in that many steps in a row."""
        return 0 if self.time_limit is None else -(-steps // self.time_limit)


def timing_of(env: object) -> Timing:
    """The environment's own promises.

    A subclass or a wrapper that replaces `step` or `observe` may have broken those that it
    inherits, so they count only if it makes them again.
    """
    for kind in type(env).__mro__:
        if "timing" in vars(kind):
            timing = env.timing  # type: ignore[attr-defined]
            return timing if isinstance(timing, Timing) else Timing()
        if vars(kind).keys() & {"step", "observe"}:
            break
    return Timing()
