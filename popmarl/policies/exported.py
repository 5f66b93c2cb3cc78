"""From the file of an exported policy to a `Policy`, and to the game that it was trained on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from popmarl.config import components
from popmarl.config.layering import overlay
from popmarl.config.make_env import load_env
from popmarl.config.registry import LEARNERS
from popmarl.config.schema import to_table
from popmarl.config.trust import code_to_use, users_code
from popmarl.core.field_types import Table
from popmarl.envs.protocol import Env
from popmarl.envs.unused_options import changed_options
from popmarl.learners.mixture import Mixture
from popmarl.learners.transfer import policy_shapes
from popmarl.policies.policy import Policy
from popmarl.runtime.devices import claim_cores, share_gpus
from popmarl.storage import policy_file
from popmarl.storage.differences import not_code, require_unchanged, warn_of_other_rules


def open_policy(
    path: Path, trust: bool, given: Mapping[str, Any], code: Mapping[str, Any] | None = None
) -> Policy:
    """Only the learner is built, so a game of the user's own is not needed."""
    claim_cores()
    share_gpus()
    team, about = policy_file.read_about(path)
    stored = overlay({}, {"learner": about["learner"]})
    advice = "Pass it again, as in popmarl.load_policy(path, {keyword})"
    table = overlay(overlay(stored, code_to_use(path, stored, trust, given, code, advice)), given)
    learner = components.build(LEARNERS, table["learner"], "learner")
    _require_only_code(path, stored, learner, given)
    player = Mixture(learner.built, about["mixture"]) if "mixture" in about else learner.built
    params = policy_file.read_params(path, policy_shapes(player, team))
    return Policy(team, player, params, about, f"{team.name}/{about.get('member', 'mixture')}")


def _require_only_code(
    path: Path, stored: Table, learner: components.Component, given: Mapping[str, Any]
) -> None:
    """The rest of the user's code may be passed too, though a policy has no use for it."""
    for key, value in overlay({}, given).items():
        if key != "learner" and not users_code({key: value}):
            raise not_code(path, key)
    built = to_table(learner)
    if "optimizer" not in stored["learner"]:
        built.pop("optimizer", None)
    require_unchanged(path, stored, {"learner": built}, given)


def open_env(path: Path, trust: bool, changes: Mapping[str, Any]) -> Env:
    about = policy_file.read_about(path)[1]
    advice = "Name that game in place of the file, and the file as the policy"
    stored = overlay({}, {"env": about["env"]})  # what is checked must be what is built
    code_to_use(path, stored, trust, {}, advice=advice)
    env = load_env(changed_options(str(stored["env"]["name"]), stored["env"], changes))
    warn_of_other_rules(path, about.get("env_version"), env)
    return env
