import ast
import codecs
import dataclasses
import enum
import functools
import itertools
import re
from pathlib import Path

import flax.linen as nn
import numpy as np
import optax
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from popmarl import Config, UserError, configure, make_env
from popmarl.cli.overrides import parse_overrides
from popmarl.config.plan import learners
from popmarl.config.registry import KINDS
from popmarl.config.schema import (
    CheckpointSettings,
    LeagueSettings,
    LogSettings,
    PbtSettings,
    TeamSettings,
)
from popmarl.config.sources import MAX_FILE_BYTES, parse_toml, presets
from popmarl.learners.dqn import DQN
from popmarl.learners.optimizers import Adam, Muon, RMSProp, TrainState
from popmarl.networks.torsos import Conv, Mlp
from tests.toys import Counter, Duel, Ticker


def typed(line, source="hide-and-seek"):
    return configure(source, **parse_overrides(line.split()))


@pytest.mark.parametrize("preset", presets())
def test_a_resolved_file_gives_the_same_settings(preset, tmp_path):
    team = configure(preset).env.built.teams[-1].name
    line = (
        f"teams.{team}.learner.optimizer.name=rmsprop learner.discount.grid=[0.1,0.2] population=2"
    )
    config = typed(line, preset)
    (tmp_path / "config.toml").write_text(config.to_toml())
    assert configure(tmp_path / "config.toml") == config


def test_dotted_keys_and_tables_say_the_same():
    config = configure("hide-and-seek", steps=20_000_000, learner={"network": {"hidden": [32]}})
    assert typed("steps=2e7 learner.network.hidden=[32]") == config
    assert (config.steps, config.learner.built.network.hidden) == (20_000_000, (32,))
    assert config.learner.built.optimizer == Muon()


@pytest.mark.parametrize("name", ["plain", "42", "2026-01-31", "3#a", "a=b", "[red]x"])
def test_a_name_stays_as_it_was_typed(name):
    assert typed(f"log.name={name}").log.name == name


AS_MEANT = {
    "steps=1e7": "steps=10000000",
    "steps=10_000_000": "steps=10000000",
    'steps="1e7" seed=1e3 devices=2.0': "steps=10000000 seed=1000 devices=2",
    "learner.clip=1 learner.discount=.5": "learner.clip=1.0 learner.discount=0.5",
    "pbt.enabled=True log.progress=FALSE": "pbt.enabled=true log.progress=false",
    "learner.name=PPO learner.optimizer=Muon league.matchmaking=Nash": "league.matchmaking=nash",
    "league.fixed=Scripted": "league.fixed=scripted",
    "learner.name=Actor-Critic": "learner.name=actor_critic",
    "env.name=maxatar/space-invaders": "env.name=maxatar/space_invaders",
    "env.name=Space-Invaders learner=DQN": "env.name=maxatar/space_invaders learner=dqn",
    "env.name=hide-and-seek devices=Auto log.wandb=OFF": "",
    "learner.network.activation=ReLU league.matchmaking.weighting=Hard": "",
    "learner.clip={'grid':(1,2)}": "learner.clip.grid=[1,2]",
    "env=tests.toys:Ticker env.clock=False": "env=tests.toys:Ticker env.clock=false",
}


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("learner.gamma=0.9", "learner.discount"),
        ("learner.LR=1e-3", "learner.learning_rate"),
        ("lr=1e-3", "learner.learning_rate"),
        ("learner.ent_coef=0", "learner.entropy_weight"),
        ("total_timesteps=1e6", "steps"),
        ("learner.total_timesteps=1e6", "steps"),
        ("learner.num_steps=8", "learner.rollout_length"),
        ("learner.lambda=0.5", "learner.gae_lambda"),
        ("learner=pqn learner.lambda=0.5", "learner.return_lambda"),
        ("learner=dqn learner.buffer_size=1e4", "learner.replay"),
        ("learner=dqn learner.n_steps=3", "learner.n_step"),
        ("learner.optimizer.lr=1", "learner.learning_rate"),
        ("teams.hiders.gamma=0.9", "teams.hiders.learner.discount"),
        ("learner.hidden_sizes=[8]", "learner.network.hidden"),
        ("teams.hiders.learner.gamma=0.9", "teams.hiders.learner.discount"),
    ],
)
def test_a_usual_name_from_elsewhere_points_to_ours(line, meant):
    with pytest.raises(UserError, match=f"Did you mean '{meant}'"):
        typed(line)


def test_a_factory_gets_a_member_of_its_enum_as_it_is():
    def game(mode: enum.StrEnum("Mode", "easy hard")):
        assert mode.name == "hard"
        return Duel()

    assert configure(env={"name": game, "mode": game.__annotations__["mode"].hard}).env.options


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("a = 1\nb = 05_000", "line 2"),
        ("a = [1_000, 2_000]]", "column 19"),
        ("a = [True\nb = 1", "line 1"),
    ],
)
def test_a_fault_after_an_oddly_spelled_value_is_placed_rightly(text, place):
    with pytest.raises(UserError, match=place):
        parse_toml(text, "it")


def test_oddly_spelled_values_within_text_stay_text():
    text = 'a = """run 1\\\n  12:30, x"""\nb = " True, 1_000]" # False\nc = [True]'
    assert parse_toml(text, "it") == {"a": "run 112:30, x", "b": " True, 1_000]", "c": [True]}


def test_options_for_the_default_matchmaker_go_when_another_is_named():
    tuned = configure("hide-and-seek", league={"matchmaking": {"weighting": "even"}})
    assert configure(tuned, league={"matchmaking": "latest"}).league.matchmaking.options == {}


@pytest.mark.parametrize(("line", "meant"), AS_MEANT.items(), ids=list(AS_MEANT))
def test_settings_read_as_they_were_meant(line, meant):
    assert typed(line).to_toml() == typed(meant).to_toml()


@given(st.text())
def test_a_true_in_a_file_is_read_and_text_is_left_alone(text):
    table = {"a": f"True {text} False", "b": f"{text}\nTrue"}
    written = tomli_w.dumps(table, multiline_strings="\r" not in text)
    rest = "c = True  # it's \"\nd = [False, 'True', '''it's True''']"
    assert parse_toml(written + rest, "") == table | {"c": True, "d": [False, "True", "it's True"]}


def test_an_environment_alone_gets_the_learner_settings_that_learn_it():
    alone = typed("env.name=hide_and_seek/quadrant learner.gae_lambda=0.8", None)
    assert alone.learner == typed("", "autocurriculum").learner


def test_a_team_differs_only_in_what_it_sets():
    by_team = learners(typed("learner.epochs=2 teams.seekers.learner.clip=0.1"))
    assert [(x.epochs, x.clip, x.optimizer) for x in by_team.values()] == [
        (2, 0.2, Muon()),
        (2, 0.1, Muon()),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_a_new_name_drops_the_options_of_the_old_one(order):
    line = " ".join(["learner.name=tests.toys:Counter", "learner.num_envs=8"][::order])
    assert configure(
        typed("learner.epochs=2"), **parse_overrides(line.split())
    ).learner.built == Counter(8)
    assert typed("league.matchmaking=uniform").league.matchmaking.options == {}
    assert typed("league.matchmaking=pfsp league.matchmaking.live_share=0.5") == typed(
        "league.matchmaking.power=2"
    )


def test_a_later_change_to_the_learner_reaches_a_team_with_options_of_its_own(tmp_path):
    base = typed("teams.seekers.learner.epochs=2")
    (tmp_path / "config.toml").write_text(base.to_toml())
    for source in (base, tmp_path / "config.toml"):
        seekers = learners(typed("learner.clip=0.3 learner.epochs=3", source))["seekers"]
        assert (seekers.clip, seekers.epochs) == (0.3, 2)


def test_numpy_values_and_partial_factories_read_as_plain_ones():
    config = configure(
        env=functools.partial(Ticker, clock=True), seed=np.int64(1), learner={"clip": np.ones(2)}
    )
    assert config == typed("env=tests.toys:Ticker env.clock=true seed=1 learner.clip=[1,1]", None)


def test_a_new_spread_replaces_the_old_one():
    config = configure(typed("learner.clip.uniform=[0.1,0.2]"), learner={"clip": {"grid": [1, 2]}})
    assert config.learner.built.clip == {"grid": [1, 2]}


def test_intervals_that_were_left_open_follow_the_other_settings():
    config = typed("steps=1228800 log.points=20")
    assert (config.log.every, config.league.snapshot_every) == (5 * 12288, 10 * 12288)
    assert configure(config, steps=12288000).log.every == 50 * 12288
    assert configure(config, learner={"num_envs": 2, "minibatches": 1}).league.groups == 2
    fixed = configure(config, log={"every": 7})
    assert configure(fixed, steps=12288000).log.every == 7
    assert configure(fixed, log={"points": 50}).log.every == 2 * 12288


def test_a_network_or_an_optimiser_keeps_its_options_until_it_is_replaced():
    recipe = typed("learner.optimizer=rmsprop learner.network.hidden=[9]", "minatar-dqn")
    assert recipe.learner.built.optimizer == RMSProp(decay=0.95, epsilon=0.01, centred=True)
    assert recipe.learner.built.network == Conv(hidden=(9,), channels=(16,), kernel=3)
    changed = typed("learner.optimizer=muon learner.network.kind=mlp", recipe).learner.built
    assert (changed.optimizer, changed.network) == (Muon(), Mlp((128, 64)))  # as in MaxAtar


def test_a_teams_network_and_optimiser_start_from_the_shared_ones_only_if_they_are_the_same():
    shared = "learner.optimizer.momentum=0.5 learner.network.hidden=[8]"
    own = "teams.seekers.learner.optimizer=adam teams.seekers.learner.network.activation=tanh"
    config = typed(f"{shared} {own}")
    seekers = learners(config)["seekers"]
    assert (seekers.optimizer, seekers.network) == (Adam(), Mlp((8,), "tanh", "auto"))
    assert learners(typed("learner.network.hidden=[9]", config))["seekers"].network.hidden == (9,)


def own_torso():
    return nn.Dense(5)


def test_a_users_network_can_replace_a_presets_whose_precision_is_automatic():
    assert configure("hide-and-seek").learner.built.network.dtype == "auto"
    own = configure("hide-and-seek", learner={"network": own_torso})
    assert own.learner.built.network.features == 5


class Subclass(DQN):
    pass


def test_a_subclass_of_a_learner_takes_a_network_and_an_optimiser(tmp_path):
    parts = {"optimizer": RMSProp(centred=True), "network": {"hidden": [8]}}
    config = configure(env="classic/cartpole", learner={"name": Subclass} | parts)
    built = config.learner.built
    assert (built.optimizer, built.network) == (RMSProp(centred=True), Mlp((8,)))
    (tmp_path / "config.toml").write_text(config.to_toml())
    assert configure(tmp_path / "config.toml", trust=True) == config


def test_a_users_optimiser_steps_at_the_learners_rate_alone():
    built = configure(env=Duel, learner={"optimizer": optax.sgd}).learner.built
    assert (
        TrainState.create(built.optimizer, 1.0).apply_gradients(built.optimizer, 3.0, 0.25).params
        == 0.25
    )
    with pytest.raises(UserError, match="a learning rate of its own"):
        configure(env=Duel, learner={"optimizer": optax.sgd(0.1)})


def test_a_users_learner_gets_an_option_named_optimizer_as_it_was_typed():
    def factory(optimizer):
        return Counter(num_envs=len(optimizer))

    assert (
        configure(env=Duel, learner={"name": factory, "optimizer": "sgd"}).learner.built.num_envs
        == 3
    )


def test_steps_and_the_horizon_follow_the_pair_unless_they_are_set():
    config = typed("env.name=classic/pendulum learner.name=sac", None)
    assert (config.steps, config.horizon) == (100_000, 100_000)
    assert configure(config, env="classic/cartpole").horizon == 300_000
    fixed = configure(config, steps=7_000, horizon=5_000)
    assert [getattr(configure(fixed, learner="ppo"), key) for key in ("steps", "horizon")] == [
        7e3,
        5e3,
    ]


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
def test_another_game_brings_its_own_defaults_and_keeps_what_was_set(learner):
    chosen = {"learner": {"name": learner, "learning_rate": 1e-3}}
    assert configure(configure(env="cartpole", **chosen), env="breakout") == configure(
        env="breakout", **chosen
    )
    chosen = {"teams.first.learner": chosen["learner"] | {"num_envs": 8}}
    assert configure(configure(env="matrix", **chosen), env="kuhn_poker") == configure(
        env="kuhn_poker", **chosen
    )


def test_settings_that_are_accepted_can_be_read_back(tmp_path):
    payoffs = -1e-5 * np.random.default_rng(0).random((256, 256))
    config = configure(env={"name": "games/matrix", "payoffs": payoffs})
    (tmp_path / "config.toml").write_text(config.to_toml())
    assert configure(tmp_path / "config.toml") == config
    with pytest.raises(UserError, match="the limit for a stored run"):
        configure(env={"name": lambda text: Duel(), "text": "é" * (MAX_FILE_BYTES // 2)})


def test_a_list_may_hold_numpys_numbers():
    assert configure(env="cartpole", seed=list(np.arange(2))).seed == (0, 1)


def test_minatar_dqn_is_the_published_recipe():
    config = configure("minatar-dqn")
    recipe = {"num_envs": 1, "rollout_length": 1, "gradient_steps": 1, "batch_size": 32}
    recipe |= {"replay": 100_000, "learning_starts": 5_000, "target_every": 1_000}
    recipe |= {"epsilon_steps": 100_000, "final_epsilon": 0.1, "discount": 0.99, "reward_scale": 1}
    recipe |= {"double": False, "dueling": False, "n_step": 1, "schedule": "constant"}
    recipe |= {"network": Conv(hidden=(128,), channels=(16,), kernel=3), "learning_rate": 2.5e-4}
    assert {key: getattr(config.learner.built, key) for key in recipe} == recipe
    assert (config.steps, config.env.built) == (5_000_000, make_env("maxatar/breakout"))


def test_a_built_in_object_is_stored_by_its_name_and_options():
    config = configure(env=make_env("hide_and_seek/quadrant", size=6))
    assert config == typed("env.name=hide_and_seek/quadrant env.size=6", None)


MISTAKES = {
    "env.name=hide_and_seek/quadrnt": "Did you mean 'hide_and_seek/quadrant'",
    "env.name=fence.py": "write fence:ClassName",
    "learner.name=mine/greedy.py": "write greedy:ClassName",
    "league.matchmaking=fair.py": "write fair:ClassName",
    "env.name=MPE_simple_reference_v3": "'jaxmarl/MPE_simple_reference_v3'",
    "learner.name=pp": "Unknown learner 'pp'",
    "learner=3": "Unknown learner 3",
    "league.matchmaking=best": "Choose from: alphastar, itself, latest, nash, openai_five, pfsp",
    "league.matchmaking.weighting=soft": "should be 'hard' or 'even'",
    "step=5": "Did you mean 'steps'",
    "learning_rate=3e-4": "Did you mean 'learner.learning_rate'",
    "wandb=online": "Did you mean 'log.wandb'",
    "learner.hidden=[1]": "Did you mean 'learner.network.hidden'",
    "env.hider=1": "Did you mean 'env.hiders'",
    "learner.network.hiden=[1]": "Did you mean 'learner.network.hidden'",
    "log.wand=off": "Did you mean 'log.wandb'",
    "teams.hider.learner.epochs=1": "Did you mean 'hiders'",
    "teams.hiders.epochs=1": "teams.hiders.learner",
    "teams.hiders.learner.epochs=0": "teams.hiders.learner.epochs should be greater",
    "steps": "key=value",
    "steps=0": "steps should be greater than or equal to 1, but is 0",
    "population=0": "It must be at least 1 and at most 4096.",
    "league.snapshots=many": "It must be at least 2 and at most 4096.",
    "learner.gae_lambda=-1": "It must be at least 0 and at most 1.",
    "learner.optimizer.momentum=1": "It must be at least 0 and below 1.",
    "steps=1.5": "steps should be a valid integer",
    "steps=1e18": "steps is more than",
    "steps=1e30": "steps should be smaller",
    "learner.clip=true": "learner.clip should be a number",
    "steps.x=1": "steps should be a valid integer",
    "population=true": "population should be a number",
    "seed=-1": "seed should be a whole number from 0",
    "seed=[1,1]": "seed twice",
    "devices=0": 'should be "auto" or',
    "log=3": "log should be a table",
    "league=3": "league should be a table",
    "teams=3": "teams should be a table",
    "env.size=17": "env.size should be less than or equal to 16",
    "env.size=4 env.boxes=5": "Lower boxes or raise size",
    "env.size=4 env.hiders=5": "don't fit in the 7 cells",
    "learner.discount=1.5": "learner.discount should be less than or equal to 1",
    "learner.learning_rate=nan": "finite",
    "learner.learning_rate=[1,2,3]": "set population=3",
    "learner.learning_rate.grid=[1,2,3]": "multiple of 3",
    "learner.learning_rate.log_uniform=[0,1]": "above 0",
    "learner.learning_rate.uniform=[2,1]": "[low, high]",
    "learner.learning_rate.normal=[0,1]": "log_uniform",
    "learner.network.hidden=64": "should be a list",
    "learner.optimizer=sgd": "Choose from: adam, muon, rmsprop",
    "learner.optimizer.decay=0.5": "Unknown setting 'learner.optimizer.decay'",
    "learner.optimizer=tests.toys:Duel": "unexpected keyword argument 'learning_rate'",
    "learner.optimizer=optax:sgd learner.optimizer.learning_rate=1": "the learner's learning_rate",
    "learner.network.name=conv": "Choose from: learner.network.kind",
    "learner.network=cnn": "Choose from: conv, entity, mlp",
    "learner.network=tests.toys:Duel": "is not a flax.linen.Module",
    "learner.schedule=step": "'constant', 'linear' or 'cosine'",
    "learner.name=dqn learner.n_step=65": "less than or equal to 64",
    "learner.name=pqn learner.minibatches=5": "rollout_length (48) doesn't divide into 5",
    "learner.minibatches=7": "Set minibatches to 4 or 8, or num_envs to 252 or 259",
    "league.groups=3": "Set league.groups to 2 or 4",
    "teams.seekers.learner.rollout_length=101 learner.rollout_length=103": "multiple of the other",
    "league.matchmaking=recent league.matchmaking.fraction=0": "should be greater than 0",
    'league.matchmaking=alphastar league.matchmaking.roles=["main_exploiter"]': "a main agent",
    "league.matchmaking=alphastar league.matchmaking.max_rounds=5": "min_rounds (20) is above",
    "league.symmetric=true": "'hiders' and 'seekers' differ",
    "league.symmetric=true env.name=games/kuhn_poker": "'first' and 'second' differ",
    "league.symmetric=true env.name=games/matrix env.payoffs=[[1,-1],[-1,1]]": "differ",
    "league.symmetric=true env.name=games/matrix teams.second.frozen=true": "Set teams.first",
    "league.symmetric=true env.name=classic/cartpole": "needs a game of two teams",
    "league.fixed=scripted env.name=tests.toys:Duel": "no scripted player",
    "league.fixed=best": "should be 'random' or 'scripted'",
    'league.fixed=["random","random"]': "a player twice",
    "league.fixed=random league.groups=1": "Raise league.groups",
    "teams.hiders.init_from=random": "Add teams.hiders.frozen=true",
    "teams.hiders.init_from=random teams.hiders.frozen=true teams.hiders.learner=dqn": "Remove it",
    "teams.hiders.frozen=true teams.seekers.frozen=true": "nobody would learn",
    "pbt.enabled=true population=1": "population to 2 or more",
    "pbt.bounds.rate=[1,2]": "Unknown hyperparameter in pbt.bounds 'rate'",
    "pbt.bounds.clip=1": "pbt.bounds.clip should give its range as [low, high]",
    "pbt.bounds.clip=[2,1]": "pbt.bounds.clip should give its range as [low, high]",
    "pbt.bounds.discount=[0.9,1.1]": "pbt.bounds.discount should be less than or equal to 1",
    "env.name=games/matrix env.payoffs=[1,2]": "env.payoffs should be a list of rows",
    "env.name=games/matrix env.payoffs=[[1,2],[3]]": "rows of one length",
    "env.name=games/matrix env.payoffs=[[]]": "from 1 to 256 rows and columns",
    "env.name=games/matrix env.payoffs=[[nan]]": "finite",
    "env.name=games/rock_paper_scissors env.payoffs=[[1]]": "Unknown setting 'env.payoffs'",
    "env.name=nowhere:Game": "No module named 'nowhere'. Install that module, run from its folder",
    "env.name=nowhere.py:Game": "Write your_module:factory",
    "env.name=tests.toys:Game": "Can't import 'tests.toys:Game'",
    "env.name=tests.toys:Duel env.size=3": "unexpected keyword argument 'size'",
    "learner.name=tests.toys:Duel": "Implement all of popmarl.Learner",
}


@pytest.mark.parametrize(("line", "message"), MISTAKES.items(), ids=list(MISTAKES))
def test_a_mistake_gets_one_line_that_names_it(line, message):
    with pytest.raises(UserError, match=re.escape(message)) as caught:
        typed(line)
    assert "\n" not in str(caught.value)


def test_mistakes_that_only_python_can_make():
    with pytest.raises(UserError, match="No environment"):
        configure()
    with pytest.raises(UserError, match="should be random, scripted, a run"):
        configure("hide-and-seek", teams={"hiders": {"init_from": [1]}})
    with pytest.raises(UserError, match="is an object"):
        configure(env={"name": Ticker(), "clock": True})
    with pytest.raises(UserError, match="can't be stored"):
        configure(env={"name": Duel, "statistic": object()})


TEXT = 'steps = 1e6\n[env]\nname = "hide_and_seek/quadrant"\n[log]\nname = "café"\n'


@pytest.mark.parametrize(
    "saved",
    [codecs.BOM_UTF8 + TEXT.encode(), TEXT.replace("\n", "\r\n").encode(), TEXT.encode("utf-16")],
    ids=["byte-order mark", "CRLF", "UTF-16"],
)
def test_a_file_as_windows_saves_it_reads_like_a_clean_one(saved, tmp_path):
    (tmp_path / "my run.toml").write_bytes(saved)
    expected = typed("steps=1000000 env.name=hide_and_seek/quadrant log.name=café", None)
    assert configure(tmp_path / "my run.toml") == expected


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"seed = 1\nsteps = = 2\n", "line 2"),
        (TEXT.encode("cp1252"), "Save it as UTF-8"),
        (b"#" * (MAX_FILE_BYTES + 1), "over 4 MiB"),
        (b"a = " + b"[" * 5000, "nested too deeply"),
        (b"a" + b".a" * 500_000 + b" = 1", "at most 16 levels"),
        (b'seed = 1\nname = "' + b'\\"' * 500_000, "line 2"),
    ],
    ids=["syntax", "encoding", "size", "depth", "depth of keys", "open quote"],
)
def test_an_unreadable_file_is_refused(saved, message, tmp_path):
    (tmp_path / "bad.toml").write_bytes(saved)
    with pytest.raises(UserError, match=message):
        configure(tmp_path / "bad.toml")


def test_the_manual_or_its_reference_explains_every_setting_and_name():
    docs = Path(__file__).parents[2] / "docs"
    manual = "".join(p.read_text("utf-8") for p in docs.glob("*.md"))
    for module in set(re.findall(r"\]\((\.\./popmarl/\S+?\.py)\)", manual)):  # the reference's
        for node in ast.walk(ast.parse((docs / module).read_text("utf-8"))):
            if isinstance(node, ast.Module | ast.ClassDef):
                manual += ast.get_docstring(node) or ""
                for field, below in itertools.pairwise(node.body):
                    if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                        manual += f"`{field.target.id}` {below.value.value}"
    tables = [Config, TeamSettings, LeagueSettings, PbtSettings, LogSettings, CheckpointSettings]
    tables += [made for kind in KINDS for made in kind.built_in.values()]
    words = [field.name for table in tables for field in dataclasses.fields(table)]
    words += [name for kind in KINDS for name in kind.built_in]
    assert [word for word in words if not re.search(rf"[`.\[]{word}[`.\]]", manual)] == []
