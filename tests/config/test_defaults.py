"""A subclass or a wrapper gets what its base would get, and a preset holds on any game."""

import dataclasses
import json
import tomllib

import flax.linen as nn
import pytest

import popmarl
from popmarl import UserError, configure, make_env
from popmarl.config.plan import learners, make_plan
from popmarl.config.schema import as_toml, to_table
from popmarl.config.sources import presets
from popmarl.curricula.curriculum import Learnability, Plr
from popmarl.envs.games.kuhn_poker import KuhnPoker
from popmarl.envs.hide_and_seek.quadrant import Quadrant
from popmarl.envs.hide_and_seek.rooms import Rooms
from popmarl.envs.wrapper import Wrapper
from popmarl.league.matchmaking import Pfsp
from popmarl.learners.ppo import PPO
from popmarl.runner.resume_settings import config_for_resume, with_overrides
from popmarl.storage.folder import Folder
from popmarl.storage.stored_settings import open_config
from tests.toys import Duel, Habit

HERE = "tests.config.test_defaults"


class Plain(PPO):
    pass


class Bold(PPO):
    learning_rate = 0.5


@dataclasses.dataclass(frozen=True)
class Curious(PPO):
    bonus: float = 0.25
    widths: tuple[int, ...] = (1, 2)
    epochs: int = 4


class ByHand(PPO):
    def __init__(self, bonus=0.25, **options):
        super().__init__(epochs=7, **options)


class MyRooms(Rooms):
    pass


class MyQuadrant(Quadrant):
    pass


class MyPfsp(Pfsp):
    pass


class MyPlr(Plr):
    pass


class Holder:
    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)


def fields(made):
    return {x.name: getattr(made, x.name) for x in dataclasses.fields(made)}


def written(config, *but):
    """The settings in `config.toml`, less the names of those tables."""
    table = tomllib.loads(config.to_toml())
    for key in but:
        (table["league"] if key == "matchmaking" else table)[key].pop("name")
    return table


@pytest.mark.parametrize("preset", [x for x in presets() if not x.startswith(("mpe", "ov", "sm"))])
def test_subclasses_of_a_presets_learner_and_game_get_and_record_its_settings(preset):
    base = configure(preset)
    mine = {"learner": type("Mine", (type(base.learner.built),), {})}
    if dataclasses.is_dataclass(base.env.built):
        mine["env"] = type("Mine", (type(base.env.built),), {})
    config = configure(preset, **mine)
    assert written(config, *mine) == written(base, *mine)
    assert fields(config.learner.built) == fields(base.learner.built)


def test_a_subclass_that_is_named_in_text_or_for_one_team_gets_the_same():
    ppo = fields(configure("autocurriculum").learner.built)
    assert (ppo["learning_rate"], ppo["gae_lambda"]) == (3e-3, 0.8)
    assert fields(configure("autocurriculum", learner=f"{HERE}:Plain").learner.built) == ppo
    for shared, own in ((PPO, f"{HERE}:Plain"), (Plain, "ppo"), (Bold, "ppo")):
        config = configure("autocurriculum", learner=shared, teams={"seekers": {"learner": own}})
        assert fields(learners(config)["seekers"]) == ppo


def test_subclasses_of_a_matchmaker_and_a_curriculum_do_too():
    mine = configure("autocurriculum", league={"matchmaking": MyPfsp}, curriculum=MyPlr)
    ours = configure("autocurriculum", curriculum="plr")
    assert written(mine, "matchmaking", "curriculum") == written(ours, "matchmaking", "curriculum")


@pytest.mark.parametrize(
    ("kind", "own"),
    [
        (Bold, {"learning_rate": 0.5}),
        (Curious, {"epochs": 4, "bonus": 0.25, "widths": (1, 2)}),
        (ByHand, {"epochs": 7}),
    ],
)
def test_a_subclasss_own_defaults_come_before_those_of_the_game_and_the_preset(kind, own, tmp_path):
    config = configure("rooms-large", learner=kind)
    assert fields(config.learner.built) == fields(configure("rooms-large").learner.built) | own
    assert written(config)["learner"].get("bonus") == (None if kind is Bold else 0.25)
    (tmp_path / "config.toml").write_text(config.to_toml())
    assert configure(tmp_path / "config.toml", trust=True).learner.built == config.learner.built


def test_a_subclass_reads_and_refuses_settings_as_its_base_does():
    built = configure(env=MyRooms, learner={"name": Plain, "num_envs": 6.4e1}).learner.built
    assert repr(built.num_envs) == "64"
    with pytest.raises(UserError, match=r"Did you mean 'learner\.learning_rate'"):
        configure(env=Duel, learner={"name": Curious, "lr": 1})
    with pytest.raises(UserError, match=r"env\.size should be less than or equal to 16"):
        configure(env={"name": MyQuadrant, "size": 17})
    bare = type("Tiring", (MyQuadrant,), {"__annotations__": {"effort": float}, "effort": 0.1})
    with pytest.raises(UserError, match=r"env\.effort .* Tiring .* @dataclass\(frozen=True\)"):
        configure(env={"name": bare, "effort": 0.2})
    with pytest.raises(UserError, match=r"pbt\.bounds\.discount should be less"):
        configure(env=Duel, learner=Plain, pbt={"bounds": {"discount": [0.5, 2]}})


def test_the_settings_of_an_object_are_recorded_as_those_of_its_base():
    chosen = [
        configure("hide-and-seek", learner=x(epochs=2), teams={"seekers": {"learner": x(epochs=3)}})
        for x in (Plain, PPO)
    ]
    mine, ours = (written(config, "learner") for config in chosen)
    assert (mine["learner"], mine["teams"]["seekers"]["learner"]["epochs"]) == (ours["learner"], 3)


@pytest.mark.parametrize(
    "name", ["hide_and_seek/rooms", "classic/pendulum", "pgx/tic_tac_toe", "games/kuhn_poker"]
)
def test_a_game_keeps_its_defaults_in_a_factory_and_within_others(name):
    ours = configure(env=name)
    for env in (lambda: make_env(name), Wrapper(Holder(make_env(name)))):
        config = configure(env=env)
        assert (config.learner, config.steps) == (ours.learner, ours.steps)


@pytest.mark.parametrize("env", [Duel, "tests.toys:Duel", "games/leduc_poker", "pgx/kuhn_poker"])
@pytest.mark.parametrize("learner", ["ppo", "mmd"])
def test_a_preset_means_the_same_on_another_game(env, learner):
    ours = configure("kuhn-poker", learner=learner)
    for config in (configure("kuhn-poker", env=env, learner=learner), configure(ours, env=env)):
        assert (config.learner, config.steps) == (ours.learner, ours.steps)


def test_a_default_network_that_cannot_read_the_game_gives_way():
    usual = configure(env=KuhnPoker, learner="ppo")
    assert configure("rooms", env=KuhnPoker).learner == usual.learner
    built = configure("rooms", env=Duel).learner.built
    assert (built.network, built.learning_rate) == (PPO.network, 5e-3)


def test_a_subclass_brings_no_code_of_a_file_back_to_life(tmp_path):
    (tmp_path / "a.toml").write_text('learner = { name = "ppo", network = "theirs:make" }')
    with pytest.raises(UserError, match="needs the code 'theirs:make'"):
        configure(tmp_path / "a.toml", env=Duel, learner=Plain)


def stored_by_0_2(path, code, **changes):
    """As 0.2.0 stored `hide-and-seek` with this code: by its name, with a learner's two parts."""
    config = configure(env=Duel, learner=PPO(), steps=6_000_000, league={"snapshots": 16})
    (folder := Folder(path)).claim(make_plan(config), [])
    folder.unlock()
    table = to_table(config)
    table["learner"] = {part: table["learner"][part] for part in ("network", "optimizer")}
    for key, named in code.items():
        table[key]["name"] = to_table(configure(**{"env": Duel, key: named}))[key]["name"]
    folder.config_file.write_text(as_toml(table | changes))
    record = folder.record() | {"settings": as_toml(table | changes), "env_version": 1}
    record |= {"format": 2, "versions": {"popmarl": "0.2.0"}}
    folder.record_file.write_text(json.dumps(record))
    return folder


@pytest.mark.parametrize("learner", [Plain, Bold, Plain()])
def test_a_run_of_0_2_goes_on_with_the_values_that_it_did_not_record(
    learner, tmp_path, monkeypatch
):
    monkeypatch.setattr(popmarl, "__version__", "9")
    folder = stored_by_0_2(tmp_path, code := {"env": MyQuadrant, "learner": learner})
    opened = open_config(folder, False, code)
    for config in (
        opened,
        with_overrides(folder, opened, {"steps": 7e6}),
        config_for_resume(folder, configure("hide-and-seek", **code)),
        configure(opened, seed=1),
        configure(folder.config_file, **code),
    ):
        built = config.learner.built
        assert (built.learning_rate, built.num_envs, built.network.hidden) == (3e-4, 64, (64, 64))
    with pytest.raises(UserError, match=r"learner\.epochs can't"):
        open_config(folder, False, code | {"learner.epochs": 2})


def from_a_factory():
    return PPO(normalise_views=True)


class Narrow(PPO):
    def __init__(self, epochs=2):
        super().__init__(epochs=epochs)


@pytest.mark.parametrize("learner", [Plain, Plain(), Narrow, from_a_factory, Habit])
def test_only_a_learner_that_0_2_stored_reads_masked_rows(learner, tmp_path, monkeypatch):
    code = {"env": Duel, "learner": learner}
    config = configure(**code, steps=6_000_000, league={"snapshots": 16})
    (new := Folder(tmp_path / "new")).claim(make_plan(config), [])
    assert getattr(open_config(new, False, code).learner.built, "mask_entities", True)

    monkeypatch.setattr(popmarl, "__version__", "9")
    name = {"name": to_table(config)["learner"]["name"]}
    old = stored_by_0_2(tmp_path / "old", {}, learner=name)
    old.amend({"env_version": None})
    opened = open_config(old, False, code)
    for each in (opened, config_for_resume(old, config), configure(opened, seed=1)):
        assert not getattr(each.learner.built, "mask_entities", False)
    assert getattr(config.learner.built, "mask_entities", True)


@pytest.mark.parametrize(
    ("base", "key", "then", "now"),
    [(Plr, "temperature", 0.3, 1), (Learnability, "levels", 1024, 100)],
)
def test_a_curriculums_subclass_keeps_the_defaults_of_its_release(base, key, then, now, tmp_path):
    config = configure(env=Duel, learner="ppo", curriculum=(mine := type("Mine", (base,), {})))
    (new := Folder(tmp_path / "new")).claim(make_plan(config), [])
    name = {"name": to_table(config)["curriculum"]["name"]}
    old = stored_by_0_2(tmp_path / "old", {}, curriculum=name, learner=to_table(config)["learner"])
    old.amend({"env_version": None})
    opened = (open_config(x, False, {"env": Duel, "curriculum": mine}) for x in (old, new))
    assert [getattr(x.curriculum.built, key) for x in opened] == [then, now]


class WithTorso(PPO):
    network = nn.Dense(5)


def test_a_class_attribute_that_toml_cannot_hold_is_there_when_the_run_opens(tmp_path):
    config = configure(**(code := {"env": Duel, "learner": WithTorso}))
    (new := Folder(tmp_path / "new")).claim(make_plan(config), [])
    assert open_config(new, False, code).learner.built.network == nn.Dense(5)
    old = stored_by_0_2(tmp_path / "old", code)  # which took no such attribute for a default
    old.amend({"env_version": None})
    assert open_config(old, False, code).learner.built.network == PPO.network


def test_nor_does_going_on_import_code_that_only_the_older_run_names(tmp_path):
    code = {"env": MyQuadrant, "learner": Plain}
    folder = stored_by_0_2(tmp_path, code, teams={"seekers": {"learner": {"name": "theirs:make"}}})
    folder.amend({"versions": {"popmarl": "0.1.0"}})
    with pytest.raises(UserError, match="was trained with"):
        config_for_resume(folder, configure("hide-and-seek", **code))


@pytest.mark.parametrize(
    ("game", "population", "snapshots"),
    [("levers", 2, 32), ("levers", 20, 80), ("levers", 2000, 4096), ("kuhn_poker", 20, 32)],
)
def test_a_lone_team_keeps_four_snapshots_for_each_member(game, population, snapshots):
    config = configure(configure(env=game, learner="ppo"), population=population)
    assert config.league.snapshots == snapshots
    assert configure(config, league={"snapshots": 3}).league.snapshots == 3
