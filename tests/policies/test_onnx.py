"""What onnxruntime makes of an exported policy, beside what the policy does itself."""

import subprocess
import sys
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import jax2onnx
import numpy as np
import onnxruntime
import pytest

import popmarl
from popmarl import Box, Discrete, MultiDiscrete, Observation, Team, UserError
from popmarl.config.registry import LEARNERS
from popmarl.learners import DDPG, DQN, IPPO, IQL, MAPPO, MMD, PPO, PQN, QMIX, SAC, VDN
from popmarl.learners import ActorCritic as Plain
from popmarl.learners import AlphaZero as Zero
from popmarl.learners import MagneticPPO as Magnetic
from popmarl.learners.protocol import team_for
from popmarl.networks.torsos import Conv, Entity, Mlp
from popmarl.policies.policy import Policy, mixed
from popmarl.spaces.teams import by_part, width

pytestmark = pytest.mark.promise

KEY = jax.random.key(0)
FLAT, ROWS = Box((5,)), Box((11,), entities=(2, 3))
PICTURE, BOARD = Box((5, 4, 3), 0, 255, "uint8"), Box((3, 3, 2), dtype="bool")
PARTS = {"map": PICTURE, "near": {"things": ROWS, "self": FLAT}}
MOVES, KEYS, FORCES = Discrete(4), MultiDiscrete((3, 2)), Box((2,), (-1, 0), (3, 1))
SMALL, POOLED = Mlp((8,)), Entity((8,), embedding=4, attention=False)
CASES = {
    "ppo": (PPO(network=Entity((8,), embedding=4), memory=3, normalise_views=True), ROWS, KEYS),
    "ppo with forces": (PPO(network=SMALL, memory=3), PARTS, FORCES),
    "ippo": (IPPO(network=Mlp((8,), "tanh")), PICTURE, MOVES),
    "mappo": (MAPPO(network=POOLED, critic_memory=2), ROWS, Discrete(40)),
    "magnetic_ppo": (Magnetic(network=Mlp((8,), "silu")), FLAT, MOVES),
    "mmd": (MMD(network=SMALL), FLAT, MOVES),
    "actor_critic": (Plain(network=SMALL), FLAT, MOVES),
    "alphazero": (Zero(network=Conv((8,), padding=True, residual_blocks=1)), BOARD, MOVES),
    "dqn": (DQN(network=Conv((8,), channels=(2,))), PICTURE, KEYS),
    "pqn": (PQN(network=SMALL, memory=3, normalise_views=True), PARTS, MOVES),
    "iql": (IQL(network=SMALL), FLAT, KEYS),
    "vdn": (VDN(network=POOLED), ROWS, MOVES),
    "qmix": (QMIX(network=SMALL, memory=2), FLAT, MOVES),
    "sac": (SAC(network=SMALL), FLAT, KEYS),
    "sac with forces": (SAC(network=SMALL), FLAT, FORCES),
    "ddpg": (DDPG(network=SMALL), FLAT, FORCES),
}


def made(learner, view, actions, seed=0):
    """Every weight is moved from its first value, and so is each running mean and variance."""
    team, random = Team("a", 2, view, actions), np.random.default_rng(seed)
    params = jax.jit(lambda: learner.policy(learner.init(team_for(learner, team), KEY)))()
    params = jax.tree.map(
        lambda x: (x + random.uniform(0 if (x > 0).all() else -0.3, 0.3, x.shape)).astype(x.dtype),
        jax.device_get(params),
    )
    return Policy(team, learner, params, {"learner": {}})


def drawn(team, batch, random):
    def part(box):
        if box.dtype == "float32":
            return random.normal(size=(batch, *box.shape)).astype(np.float32)
        return random.integers(256 if box.dtype == "uint8" else 2, size=(batch, *box.shape))

    view = by_part(lambda box: part(box).astype(box.dtype), team.view)
    has_mask = not isinstance(team.actions, Box)
    legal = random.random((batch, width(team.actions))) < 0.6 if has_mask else None
    return Observation(view, legal, True)


def answer(model, seen, **more):
    given = {"view": seen.view, "legal": seen.legal, **more}
    if isinstance(parts := given.pop("view"), dict):
        given |= {f"view.near.{name}": x for name, x in parts["near"].items()}
        given["view.map"] = parts["map"]
    else:
        given["view"] = parts
    results = model.run(None, {name: x for name, x in given.items() if x is not None})
    return dict(zip((x.name for x in model.get_outputs()), results, strict=True))


def assert_agree(found, policy, seen, memory):
    action, after = policy.act(seen, KEY, memory, greedy=True)
    expected = {"action": action}
    if not isinstance(policy.team.actions, Box):
        expected["probabilities"] = policy.probabilities(seen, memory)
    if jax.tree.leaves(after):
        expected["next_memory"] = after
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=2e-5, strict=True, err_msg=name)


def test_every_learner_has_a_case():
    assert {name.split()[0] for name in CASES} == set(LEARNERS.names)


IN_CI = ("ppo", "alphazero", "pqn", "sac with forces")  # every network, and every kind of space


@pytest.mark.parametrize(
    "name", [x if x in IN_CI else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
)
def test_the_model_acts_as_the_policy_in_a_batch_of_any_size(name, tmp_path):
    policy, random = made(*CASES[name]), np.random.default_rng(1)
    model = onnxruntime.InferenceSession(policy.export(tmp_path / "a.onnx"))
    size = getattr(policy._player, "memory", 0)
    seen = drawn(policy.team, 37, random)
    memory = random.normal(size=(37, size)).astype(np.float32) if size else None
    found = answer(model, seen, memory=memory)
    assert_agree(found, policy, seen, memory)
    seen, memory = jax.tree.map(lambda x: x[:1], (seen._replace(active=None), memory))
    for output, alone in answer(model, seen, memory=memory).items():
        np.testing.assert_allclose(alone, found[output][:1], atol=2e-5, strict=True)


def test_luck_draws_a_mixtures_policy_by_its_weights(tmp_path):
    parts = [made(PPO(network=SMALL, memory=3), FLAT, MOVES, seed) for seed in range(3)]
    policy = mixed(list(zip(parts, (0.2, 0.5, 0.3), strict=True)), size=5)
    model = onnxruntime.InferenceSession(policy.export(tmp_path / "a.onnx"))
    seen, memory = drawn(policy.team, 6, np.random.default_rng(1)), np.ones((6, 3), np.float32)
    found = answer(model, seen, memory=memory, luck=np.float32([0, 0.19, 0.21, 0.69, 0.71, 1]))
    for place, part in enumerate(parts):
        rows = seen._replace(active=None), found, memory
        own, answered, kept = jax.tree.map(lambda x, at=2 * place: x[at : at + 2], rows)
        assert_agree(answered, part, own, kept)


def test_a_network_in_bfloat16_is_exported_in_float32(tmp_path):
    policy = made(PPO(network=SMALL), FLAT, MOVES)
    coarse = replace(policy, _player=PPO(network=Mlp((8,), dtype="bfloat16")))
    model = onnxruntime.InferenceSession(coarse.export(tmp_path / "a.onnx"))
    seen = drawn(policy.team, 5, np.random.default_rng(1))
    assert_agree(answer(model, seen), policy, seen, None)


WITHOUT_JAX = """
import sys
sys.modules.update(jax=None, jaxlib=None, popmarl=None)
import numpy, onnxruntime
model = onnxruntime.InferenceSession("é x.ONNX")
numpy.save("found", model.run(["probabilities"], dict(numpy.load("seen.npz")))[0])
"""


def test_the_command_writes_one_file_that_plays_without_jax(command, tmp_path):
    words = "export", "pretrained:physics/fort/hiders", "--out", "é x.ONNX"
    policy = popmarl.load_policy(words[1])
    assert command(*words)[:2] == (0, "é x.ONNX\n")
    assert [x.name for x in tmp_path.iterdir()] == ["é x.ONNX"]
    assert "exists already" in command(*words)[2]
    assert "is for other programs" in command("eval", words[-1])[2]
    seen = drawn(policy.team, 3, np.random.default_rng(1))
    np.savez("seen", view=seen.view, legal=seen.legal)
    subprocess.run([sys.executable, "-c", WITHOUT_JAX], check=True)
    np.testing.assert_allclose(np.load("found.npy"), policy.probabilities(seen), atol=1e-5)


@dataclass(frozen=True)
class Primed(PPO):
    def blank_memory(self, team):
        return jnp.ones(self.memory)


@dataclass(frozen=True)
class Calling(PPO):
    def probabilities(self, team, policy, memory, seen):
        found = super().probabilities(team, policy, memory, seen)
        return jax.pure_callback(np.copy, found, found, vmap_method="expand_dims")


@pytest.mark.parametrize(
    ("learner", "said"), [(Primed(memory=2), "memory of zeros"), (Calling(), "can't convert")]
)
def test_what_a_model_cant_hold_is_refused(learner, said, tmp_path):
    with pytest.raises(UserError, match=said):
        made(learner, FLAT, MOVES).export(tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_a_model_that_the_converter_got_wrong_is_refused(monkeypatch, tmp_path):
    def mistaken(function, *inputs, convert=jax2onnx.to_onnx, **options):
        return convert(lambda *x: [2 * y for y in function(*x)], *inputs, **options)

    monkeypatch.setattr(jax2onnx, "to_onnx", mistaken)
    with pytest.raises(UserError, match="answers differ"):
        made(PPO(network=SMALL), FLAT, MOVES).export(tmp_path / "a.onnx")
