"""Methods against each other. Runs that differ only in their seed are one method.

They may also differ in `devices`, `devices_per_member`, `tuning`, `checkpoint`, and any `log`
setting but `log.label`. Two runs with the same settings and seed count as separate methods, and so
do the folders of seeds that hold them. A method is named by its label, or else by the settings in
which it differs, as in a report.

For each pair of methods, the win rate is that of one method's members against the other's, averaged
over playing as either team.

- Exploiters are left out of this win rate.
- With more than two teams, the first run of each method takes its turn at playing the further ones.
- A league whose result is a mixture plays as that, and it is listed as one more player,
  `DIR:TEAM/mixture`.
- A run that has no checkpoint, or has diverged, is named in a warning and left out.
- If both methods have two or more seeds, the win rate gets a 95% confidence interval over seeds. It
  uses Student's t, with the sum of the two methods' variances, and the degrees of freedom of the
  method with fewer seeds.
"""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from popmarl.config.derived import Derived
from popmarl.config.layering import flatten, selector_at
from popmarl.core.field_types import Table
from popmarl.core.hyperparameters import FORMS
from popmarl.matches.results import Comparison
from popmarl.players.saved_run import SavedRun
from popmarl.policies.policy import group_equal

CONFIDENCE = 0.95
_NOT_THE_METHOD = ("seed", "devices", "devices_per_member", "tuning", "log", "checkpoint")
_LABEL = "log.label"
_NAMED_SETTINGS = 3  # in a method's name
_NAMED_CHARACTERS = 40  # of a setting's value


def methods(runs: Sequence[SavedRun]) -> list[list[int]]:
    """The runs of each method, by their place."""
    settings = [method_of(run.plan.settings, run.plan.code) for run in runs]
    return by_method(settings, [run.plan.seed for run in runs], [run.path for run in runs])


def by_method(
    settings: Sequence[Table], seeds: Sequence[object], folders: Sequence[Path]
) -> list[list[int]]:
    """The places of equal settings. Two runs that also share their seed count as two methods.

    One is a copy, which would narrow the interval and add nothing, or the code has changed. So the
    runs in one folder of seeds, which trained together, stay together.
    """
    launches = [
        path.resolve().parent if path.resolve().name == f"seed-{seed}" else place
        for place, (seed, path) in enumerate(zip(seeds, folders, strict=True))
    ]

    def can_join(group: list[int], launch: list[int]) -> bool:
        repeats = any(seeds[x] == seeds[y] for x in group for y in launch)
        return settings[group[0]] == settings[launch[0]] and not repeats

    groups: list[list[int]] = []
    for launch in group_equal(list(zip(launches, settings, strict=True))):
        if group := next((x for x in groups if can_join(x, launch)), None):
            group += launch
        else:
            groups.append(launch)
    return groups


def compare(
    names: Sequence[str], groups: Sequence[list[int]], scores: np.ndarray
) -> list[Comparison]:
    """Each pair of methods, given each run's win rate against each run, [run, run]."""
    compared: list[Comparison] = []
    for own, other in itertools.combinations(groups, 2):
        spread = interval(table := scores[np.ix_(own, other)])
        compared.append(
            {
                "runs": [names[run] for run in own],
                "against": [names[run] for run in other],
                "win_rate": float(table.mean()),
                "interval": spread and np.clip(spread, 0, 1).tolist(),
            }
        )
    return compared


def interval(table: np.ndarray) -> list[float] | None:
    """For the mean of [seed, seed]. Both sides' seeds are samples, so their variances add."""
    if min(table.shape) < 2:
        return None
    variance = sum(table.mean(1 - axis).var(ddof=1) / table.shape[axis] for axis in (0, 1))
    return around(table.mean(), variance, min(table.shape))


def around(mean: float, variance: float, seeds: int) -> list[float]:
    """Student's interval, given the variance of the mean."""
    from scipy.special import stdtrit  # slow to import, and training doesn't need it

    reach = stdtrit(seeds - 1, (1 + CONFIDENCE) / 2) * math.sqrt(variance)
    return [float(mean - reach), float(mean + reach)]


def method_of(settings: Table, code: Mapping[str, object]) -> Table:
    """What the runs of one method share. An object's or a closure's label hides its options."""
    table = {key: value for key, value in settings.items() if key not in _NOT_THE_METHOD}
    if isinstance(partners := table.get("partners"), dict):  # each seed may have a pool of its own
        pool = [re.sub(r"\bseed-\d+", "seed-N", str(who)) for who in partners.get("pool", ())]
        table["partners"] = partners | {"pool": pool}
    table |= {_LABEL: label} if (label := label_of(settings)) else {}
    return table | {name: x for name, x in code.items() if "<" in name}


def label_of(settings: Table) -> str | None:
    label: str | None = settings.get("log", {}).get("label")
    return label


def differing(settings: Sequence[Table]) -> dict[str, list[object]]:
    """Each method's value of the settings that differ, or None where it has no such setting.

    The names of components come first.
    """
    flat = [dict(itertools.starmap(_whole, flatten(method_of(x, {})))) for x in settings]
    keys = dict.fromkeys(key for own in flat for key in own if key != _LABEL)
    order = sorted(keys, key=lambda key: not _is_selector(key))
    values = {key: [_in_effect(own, key) for own in flat] for key in order}
    return {key: own for key, own in values.items() if len(group_equal(own)) > 1}


def method_names(settings: Sequence[Table], folders: Sequence[object]) -> list[str]:
    """By their labels. Methods that share one, or have none, are told apart by their settings."""
    labels, names = list(map(label_of, settings)), _by_settings(settings, folders)
    for places in group_equal(labels):
        if label := labels[places[0]]:
            apart = _by_settings([settings[x] for x in places], [folders[x] for x in places])
            for place, own in zip(places, apart, strict=True):
                names[place] = label if len(places) == 1 else f"{label}: {own}"
    return names


def _by_settings(settings: Sequence[Table], folders: Sequence[object]) -> list[str]:
    """By the settings in which they differ. Those that this leaves alike also get their folder."""
    differences = differing(settings)
    swapped = tuple(key.rpartition(".")[0] + "." for key in differences if _is_selector(key))

    def follows(key: str) -> bool:
        """From another difference: it is derived, or an option of a component that differs."""
        is_derived = all(isinstance(x, Derived | None) for x in differences[key])
        return is_derived or key.startswith(tuple(x for x in swapped if key != _selector_in(x)))

    def names(keys: Sequence[str]) -> list[str]:
        rows = ([_setting(key, x) for x in differences[key]] for key in keys)
        return [" ".join(row) for row in zip(*rows, strict=True)] or [""] * len(settings)

    chosen, telling = [key for key in differences if not follows(key)], list[str]()
    for key in dict.fromkeys([*chosen, *differences]):
        if len(set(names([*telling, key]))) > len(set(names(telling))):
            telling.append(key)
    keys = list(dict.fromkeys([*telling, *chosen]))
    more = f" and {len(keys) - _NAMED_SETTINGS} more" * (len(keys) > _NAMED_SETTINGS)
    found = [name + more for name in names(keys[:_NAMED_SETTINGS])]
    return [
        f"{name} ({folder})" if name and found.count(name) > 1 else name or str(folder)
        for name, folder in zip(found, folders, strict=True)
    ]


def _whole(key: str, value: object) -> tuple[str, object]:
    """A hyperparameter's grid or range is its value, and not a setting within it."""
    name, _, form = key.rpartition(".")
    is_spread = form in FORMS and "learner" in name.split(".")
    return (name, f"{{{form}={value}}}") if is_spread else (key, value)


def _in_effect(flat: Table, key: str) -> object:
    """A team stores only what it sets itself, and may have no table at all."""
    if key in flat or not key.startswith("teams."):
        return flat.get(key)
    within = key.split(".", 2)[-1]
    return flat.get(within, False if within == "frozen" else None)


def _selector_in(prefix: str) -> str:
    """A pool stands for all that is set about partners, as a learner's name does for its own."""
    return prefix + ("pool" if prefix == "partners." else selector_at(prefix.removesuffix(".")))


def _is_selector(key: str) -> bool:
    """Whether it names a component, as `learner.name` does."""
    return key == _selector_in(key.rpartition(".")[0] + ".")


def _setting(key: str, value: object) -> str:
    """As on the command line."""
    text = str(value).lower() if isinstance(value, bool) else str(value).replace(", ", ",")
    if len(text) > _NAMED_CHARACTERS:
        text = text[:_NAMED_CHARACTERS] + "..."
    return f"{key} unset" if value is None else f"{key}={text}"
