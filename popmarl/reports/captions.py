"""What a line and its band mean, in words. No band is drawn without them."""

from collections.abc import Iterable, Sequence

import numpy as np

from popmarl.ratings.comparison import CONFIDENCE
from popmarl.reports.estimates import Summary
from popmarl.reports.finals import Finals

RANGE = "range over members of one run"
INTERVAL = f"{CONFIDENCE:.0%} interval over seeds"
STRATIFIED = f"{CONFIDENCE:.0%} stratified bootstrap interval"
_DIVERGED = "Diverged members are left out, which may flatter the rest."
EXPLOITERS = " Exploiters are left out."
ENOUGH_SEEDS = 10  # with fewer, a bootstrap interval misses the truth far more often than it says


def counted(counts: Sequence[int] | np.ndarray, noun: str) -> str:
    """Such as "1 seed" or "3 to 5 seeds"."""
    least, most = min(counts), max(counts)
    return f"{least:,} to " * bool(least < most) + f"{most:,} {noun}" + "s" * bool(most != 1)


def of_one_run(summaries: Sequence[Summary], mark: str, interact: bool) -> str:
    """`mark` is "Band" or "Bar", and `interact` tells whether the members affect each other."""
    if max(x.members.max() for x in summaries) < 2:
        return "One seed, so no interval."
    caveat = ", which train together and are not independent seeds" * interact
    return f"One seed, so no interval. Mean over members. {mark}: {RANGE}{caveat}."


def of_seeds(summaries: Sequence[Summary], mark: str) -> str:
    counts = np.concatenate([x.seeds for x in summaries])
    if not len(several := counts[counts > 1]):
        return "One seed each, so no interval."
    said = f"IQM over seeds. {mark}: {CONFIDENCE:.0%} bootstrap interval over "
    said += counted(several, "seed")
    said += ", which tends to be too narrow with so few." if several.min() < ENOUGH_SEEDS else "."
    return said + " One seed gives none." * bool((counts == 1).any())


def of_figure(summaries: Sequence[Summary], mark: str, one_run: bool, interact: bool) -> str:
    said = of_one_run(summaries, mark, interact) if one_run else of_seeds(summaries, mark)
    return said + f" {_DIVERGED}" * any(x.diverged.any() for x in summaries)


def of_games(games: int, seeds: Sequence[int]) -> str:
    """`seeds` are those of each method in each game."""
    said = (
        "In each game, the final scores are scaled from 0 for the worst seed of any method to 1 "
        f"for the best. The IQM is over all seeds of the {games} games, with "
        f"{counted(seeds, 'seed')} in each. Bar: {STRATIFIED}, which resamples each game's seeds"
    )
    said += ", and tends to be too narrow with so few." if min(seeds) < ENOUGH_SEEDS else "."
    return said + " A method with one seed in some game has none." * (min(seeds) == 1)


def of_finals(finals: Sequence[Finals]) -> str:
    """How these runs' members were scored."""
    first, capped = finals[0], sum(x.capped for x in finals)
    said = (
        f"A member's final score is its mean {first.measure} in "
        f"{counted([first.episodes], 'fresh episode')}, as popmarl eval gives it for its run, "
        f"after {counted([x.steps for x in finals], 'step')}."
    )
    return said + f" {capped:,} episodes were stopped at the cap on steps." * bool(capped)


def of_mixtures(groups: Sequence[str]) -> str:
    """For a table of final scores, in which these groups' results are mixtures."""
    said = f" In {' and '.join(groups)}, a seed's score is that of its result, the mixture."
    return said * bool(groups)


def pooling(swept: Iterable[str]) -> str:
    """For the end of a caption, if its lines mix the values of these hyperparameters."""
    names = " and ".join(dict.fromkeys(swept))
    return f" The mean pools members that differ in {names}." * bool(names)
