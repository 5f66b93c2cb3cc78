"""From the file of an exported policy to a `Policy`, and to the game that it was trained on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from popmarl.envs.protocol import Env
from popmarl.learners.heritage import policy_shapes
from popmarl.runs import components, policy_file
from popmarl.runs.devices import claim_cores
from popmarl.runs.layering import overlay
from popmarl.runs.players import Policy
from popmarl.runs.resolve import make_env
from popmarl.runs.stored import code_to_use, require_only_code, warn_of_other_rules


def open_policy(
    path: Path, trust: bool, given: Mapping[str, Any], code: Mapping[str, Any] | None = None
) -> Policy:
    """Only the learner is built, so a game of the user's own is not needed."""
    claim_cores()
    team, about = policy_file.read_about(path)
    require_only_code(path, about, given)
    stored = overlay({}, {"learner": about["learner"]})
    advice = "Pass it again, to popmarl.load_policy"
    table = overlay(overlay(stored, code_to_use(path, stored, trust, given, code, advice)), given)
    learner = components.build(components.LEARNERS, table["learner"], "learner").built
    return Policy(team, learner, policy_file.read_params(path, policy_shapes(learner, team)), about)


def open_env(path: Path, trust: bool, changes: Mapping[str, Any]) -> Env:
    about = policy_file.read_about(path)[1]
    advice = "Name that game in place of the file, and the file as the policy"
    stored = overlay({}, {"env": about["env"]})  # what is checked must be what is built
    code_to_use(path, stored, trust, {}, advice=advice)
    env = make_env(stored["env"] | dict(changes))
    warn_of_other_rules(path, about.get("env_version"), env)
    return env
