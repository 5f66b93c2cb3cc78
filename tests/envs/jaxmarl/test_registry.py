import jax
import numpy as np
import pytest

import popmarl
from popmarl import Env, UserError, check_env, configure, make_env
from popmarl.config.assembly import make_rounds
from popmarl.config.plan import make_plan
from popmarl.core.hooks import implements
from popmarl.networks.torsos import Mlp, view_scale
from tests.envs.jaxmarl.ids import PLAYABLE, REFUSED

SMALL = {"num_envs": 4, "rollout_length": 2, "minibatches": 1, "optimizer": "adam"}
UNDRAWN = {"hanabi", "switch_riddle", "storm", "storm_2p", "storm_np"}
CONTINUOUS = {"action_type": "Continuous"}
VARIANTS = [
    *(
        (name, {"action_type": "Discrete"} if "world_comm" in name else CONTINUOUS)
        for name in PLAYABLE
        if name.startswith("MPE") and "facmac" not in name
    ),
    ("SMAX", {"scenario": "5m_vs_6m", "observation_type": "conic"}),
    ("HeuristicEnemySMAX", {"scenario": "smacv2_5_units", "action_type": "continuous"}),
    ("overcooked", {"layout": "coord_ring", "random_reset": True}),
    ("overcooked_v2", {"layout": "grounded_coord_simple", "agent_view_size": 1}),
    ("hanabi", {"num_agents": 3}),
    ("storm", {"num_agents": 3, "payoff_matrix": [[[1, 0], [0, 1]], [[1, 0], [0, 1]]]}),
    ("coin_game", {"cnn": True, "teams": {"both": ["0", "1"]}, "agent_ids": True}),
    ("jaxnav", {"act_type": "Discrete", "map_params": {"map_size": [6, 6], "fill": 0.2}}),
]


def test_the_manual_lists_the_whole_registry():
    make_env("jaxmarl/MPE_simple_v3")
    import jaxmarl

    assert sorted(PLAYABLE + REFUSED) == sorted(jaxmarl.registered_envs)


@pytest.mark.parametrize("name", REFUSED)
def test_the_others_are_refused_with_the_reason(name):
    with pytest.raises(UserError, match=r"Brax|jaxrobotarium|a network for the enemy"):
        make_env(f"jaxmarl/{name}")
    with pytest.raises(UserError, match="Choose from") as caught:
        make_env("jaxmarl/simple_reference")
    assert name not in str(caught.value)


@pytest.mark.parametrize("name", PLAYABLE)
def test_every_game_has_the_shapes_of_the_contract(name):
    env = make_env(f"jaxmarl/{name}")
    assert implements(env, Env.render) == (name not in UNDRAWN)
    # Its bytes are flags and counts, and stored runs rely on their not being taken for pictures.
    assert {view_scale(Mlp(), x) for t in env.teams for x in (t.view, t.widest_view)} == {1}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in PLAYABLE), *VARIANTS])
def test_every_game_keeps_the_contract_and_traces_a_round(name, options):
    config = configure(env={"name": f"jaxmarl/{name}", **options}, learner=SMALL)
    check_env(config.env.built, games=4)
    rounds = make_rounds(make_plan(config), own_device=True)
    _, report = jax.eval_shape(lambda: rounds.round(rounds.init(jax.random.key(0))))
    assert set(report.metrics) == {team.name for team in config.env.built.teams}


@pytest.mark.parametrize(
    ("name", "learner", "options"),
    [
        ("MPE_simple_speaker_listener_v4", "dqn", {}),
        ("MPE_simple_speaker_listener_v4", "sac", CONTINUOUS),
        ("MPE_simple_speaker_listener_v4", "ddpg", CONTINUOUS),
        ("switch_riddle", "actor_critic", {}),
        ("coin_game", "pqn", {}),
    ],
)
def test_the_other_learners_trace_a_round(name, learner, options):
    config = configure(env={"name": f"jaxmarl/{name}", **options}, learner=learner)
    rounds = make_rounds(make_plan(config), own_device=True)
    state, _ = jax.eval_shape(lambda: rounds.round(rounds.init(jax.random.key(0))))
    assert len(state.members) == len(config.env.built.teams)


@pytest.mark.parametrize("name", ["MPE_simple_push_v3", "coin_game"])
def test_a_picture_follows_the_game(name):
    env = make_env(f"jaxmarl/{name}")
    states = popmarl.rollout(env, max_steps=9)[0].states
    first, last = (env.render(jax.tree.map(lambda x, t=t: x[t], states)) for t in (0, -1))
    assert not np.array_equal(first[30:], last[30:])  # below the step's number


def test_watch_says_so_where_there_is_no_picture(tmp_path):
    with pytest.raises(UserError, match="can't be drawn"):
        popmarl.watch("jaxmarl/switch_riddle", tmp_path / "riddle.gif")
