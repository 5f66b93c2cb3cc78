"""From a WHO to players: a run's result, its mixture, and who plays for which team."""

import json
import shutil
from dataclasses import dataclass, replace
from types import SimpleNamespace

import jax
import numpy as np
import pyspiel
import pytest
from open_spiel.python.algorithms import best_response, exploitability
from open_spiel.python.policy import TabularPolicy

import popmarl
from popmarl import Box, Discrete, Team, UserError, configure, make_env, train
from popmarl.arrays.trees import take
from popmarl.config.plan import make_plan
from popmarl.matches import scores
from popmarl.matches.contest import Contest
from popmarl.players.who import Finder, Players, outline
from popmarl.policies.policy import Policy, parts_of
from popmarl.ratings.ratings import league as rated
from popmarl.runner.pool import frozen_policies
from popmarl.runner.warm_start import initial_weights
from popmarl.storage import player_names
from tests.learners.test_mixture import COUNTER, habits
from tests.toys import Duel, Habit, Pick

QUICK = {"learner": Habit, "steps": 16, "devices": 1, "log": {"progress": False}}
EQUILIBRIUM = np.array([1, 10, 5]) / 16  # of `games/matrix`
HIGHER_WINS = {"name": "games/matrix", "payoffs": np.subtract.outer(*[np.arange(101)] * 2)}


@dataclass(frozen=True)
class Drifting(Habit):
    """Its policy is a float, and so can diverge."""

    def policy(self, state):
        return state.action.astype(float)

    def act(self, team, policy, *others):
        return super().act(team, policy.astype(int), *others)


@pytest.fixture(scope="module")
def nash(tmp_path_factory):
    """One population, among whose members are all three actions."""
    league = {"matchmaking": "nash", "symmetric": True, "snapshots": 2, "panel_every": 0}
    config = configure(env="games/matrix", population=9, seed=1, league=league, **QUICK)
    return train(config, tmp_path_factory.mktemp("nash") / "run")


@pytest.fixture(scope="module")
def alphastar(tmp_path_factory):
    """Members 0 and 3 are main agents."""
    league = {"matchmaking": "alphastar", "snapshots": 2, "panel_every": 0}
    config = configure(
        env=HIGHER_WINS, population=6, league=league, **QUICK | {"learner": Drifting}
    )
    return train(config, tmp_path_factory.mktemp("alphastar") / "run")


def actions_of(run, team):
    return np.array([run.policy(team, n).params for n in range(run.config.population)])


def shares_of(policy):
    parts = parts_of(policy)
    return np.bincount([x.params for x, _ in parts], [weight for _, weight in parts], 3)


def test_under_alphastar_only_main_agents_count(alphastar):
    actions = {team: actions_of(alphastar, team) for team in ("first", "second")}
    assert any(own.argmax() % 3 for own in actions.values())  # an exploiter has the best action
    teams = alphastar.evaluate(episodes=4)["teams"]
    for (team, own), other in zip(actions.items(), reversed(actions.values()), strict=True):
        best, earned = 3 * own[::3].argmax(), own - other[::3].mean()
        assert alphastar.policy(team) is alphastar.policy(team, "best")
        assert teams[team]["result"] == {"name": f"{team}/{best}", "return_mean": earned[best]}
        assert teams[team]["members"] == earned.tolist()
        assert teams[team]["return_mean"] == earned[::3].mean()
    shown = [x.actions["first"].item() for x in alphastar.rollout(episodes=3)]
    assert shown == actions["first"][[0, 3, 0]].tolist()


def test_an_exploiter_is_passed_on_only_as_an_exploiter(alphastar):
    def start(matchmaker):
        teams = {"first": {"init_from": alphastar.path}}
        config = configure(alphastar.config, teams=teams, **{"league.matchmaking": matchmaker})
        return initial_weights(make_plan(config))["first"]["action"].tolist()

    assert start("alphastar") == actions_of(alphastar, "first").tolist()
    assert start("uniform") == actions_of(alphastar, "first")[[0, 3] * 3].tolist()


def test_a_member_that_has_diverged_is_never_the_result_and_is_not_shown(alphastar):
    run = popmarl.load(alphastar.path, learner=Drifting)
    side, best = run._lineup["first"], int(alphastar.policy("first").name[-1])
    side[best] = replace(side[best], params=np.float32("nan"))
    assert run.policy("first") is side[3 - best]
    with pytest.warns(UserWarning, match=f"diverged: first/{best}"):
        shown = {x.actions["first"].item() for x in run.rollout(episodes=2)}
    assert shown == {side[3 - best].params.item()}
    side[3 - best] = side[best]
    with pytest.raises(UserError, match="could be the best has diverged"):
        run.policy("first")


def test_a_symmetric_league_has_one_mixture_and_one_rating_for_each_player(nash, command):
    assert shares_of(nash.policy()) == pytest.approx(EQUILIBRIUM, abs=1e-4)
    assert shares_of(nash.policy("second")).tolist() == shares_of(nash.policy()).tolist()
    rated = nash.league()
    assert all(rated[key]["first"] == rated[key]["second"] for key in ("mixture", "elo"))
    assert rated["nash_conv"] < 1e-3
    assert "second/0" not in command("league", nash.path, "--trust")[1]


def test_export_takes_the_result_and_eval_shows_it_beside_the_members(nash, command):
    said = command("export", nash.path, "--out", "a.safetensors", "--trust")
    assert said == (0, "a.safetensors\n", "Exported first/mixture.\n")
    policy = popmarl.load_policy("a.safetensors", learner=Habit)
    actions, _ = policy.act(np.ones((40_000, 1)), jax.random.key(0))
    assert np.bincount(actions) / len(actions) == pytest.approx(EQUILIBRIUM, abs=0.01)

    words = ("--against", "scripted", "--team", "first", "--episodes", 20_000, "--trust", "--json")
    team = json.loads(command("eval", nash.path, *words)[1])["teams"]["first"]
    assert set(team["members"]) == {0, 25, -50}
    assert team["result"] == {"name": "first/mixture", "return_mean": pytest.approx(0, abs=0.8)}
    for who in (f"{nash.path}:mixture", "a.safetensors"):
        named = json.loads(command("eval", nash.path, "--policy", who, *words)[1])["teams"]["first"]
        assert named["return_mean"] == team["result"]["return_mean"]


def test_runs_are_compared_by_their_results(nash, tmp_path):
    """No member of a copy could beat the equilibrium, nor lose to it."""
    rated = nash.league(shutil.copytree(nash.path, tmp_path / "copy"), snapshots=0, trust=True)
    row = rated["players"]["first"].index(f"{nash.path}:first/mixture")
    assert rated["win_rates"][row] == pytest.approx([0.5] * 20, abs=1e-4)


def test_a_frozen_team_may_be_a_mixture_and_outlives_its_source(nash, tmp_path):
    source = shutil.copytree(nash.path, tmp_path / "source")
    teams = {"second": {"init_from": f"{source}:first/mixture", "frozen": True}}
    settings = QUICK | {"env": "games/matrix", "teams": teams, "population": 3}
    settings |= {"learner": {"name": Habit, "num_envs": 40_000}, "league": {"panel_every": 0}}
    train(configure(**settings), tmp_path / "run")
    shutil.rmtree(source)
    run = train(configure(**settings), tmp_path / "run", resume=True)
    assert [row["episode_return"] for row in run.metrics()] == pytest.approx([0] * 3, abs=0.6)
    assert shares_of(run.policy("second")) == pytest.approx(EQUILIBRIUM, abs=1e-4)

    teams = {"second": {"init_from": f"{nash.path}:mixture"}}
    with pytest.raises(UserError, match="no one set of weights to train"):
        initial_weights(make_plan(configure(env="games/matrix", teams=teams, **QUICK)))


@pytest.mark.promise
def test_a_pool_may_hold_a_mixture_beside_single_policies(tmp_path):
    about = {"env": {"name": "duel"}, "learner": {"name": "tests.toys:Counter"}}
    pair = replace(pair := habits(Duel.teams[0], [0.25, 0.75]), _about=about | pair._about)
    single = Policy(Duel.teams[0], COUNTER, np.int32(6), about)
    pool = [x.export(tmp_path / f"{n}.safetensors") for n, x in enumerate((pair, single))]
    learner = {"name": type(COUNTER._plain), "num_envs": 4096, "rollout_length": 8}
    league = {"panel_every": 0, "groups": 2}
    settings = {"population": 1, "learner": learner, "partners": {"pool": pool}, "league": league}
    config = configure(env=Duel, **QUICK | settings)
    assert frozen_policies(make_plan(config), False).weights.tolist() == [[0.25, 0.75], [1, 0]]
    trainer = popmarl.Trainer(config)
    metrics = trainer.round(trainer.init())[1].metrics["left"]
    # The members play 0, so a step pays a twentieth of the partner's action.
    a_step = metrics["episode_return"].mean / metrics["episode_length"].mean
    assert 20 * a_step.item() == pytest.approx((0.75 + 6) / 2, abs=0.15)


@pytest.mark.promise
def test_a_folder_of_seeds_stands_for_the_members_of_its_sound_runs(tmp_path):
    runs = train(configure(env=Pick, seed=[1, 2, 3], **QUICK), tmp_path)
    expected = [x for run in runs[1:] for x in actions_of(run, "player").tolist()]
    shutil.rmtree(tmp_path / "seed-1/checkpoints")
    with pytest.warns(UserWarning, match="seed-1 has no checkpoint"):
        scored = popmarl.evaluate(tmp_path, episodes=1, trust=True)
    assert scored["teams"]["player"]["members"] == expected
    with pytest.warns(UserWarning, match="seed-1"), pytest.raises(UserError, match=r"as .*seed-2"):
        popmarl.load_policy(tmp_path, trust=True)


def test_seeds_whose_mixtures_differ_in_size_play_as_one_lineup():
    def seed_with(*weights):
        return SimpleNamespace(policy=lambda team, member: habits(Pick.teams[0], weights))

    side = Players("seeds", {}, [seed_with(0, 1), seed_with(1, 1, 8)], "result").of("player")
    scored = scores.score(configure(env=Pick).env.built, {"player": side}, None, 1024, seed=0)
    assert scored["teams"]["player"]["members"] == pytest.approx([1, 1.7], abs=0.1)


class Together(Duel):
    game_type = "cooperative"


def test_teams_of_different_seeds_are_not_scored_as_if_they_had_trained_together(tmp_path):
    train(configure(env=Together, seed=[1, 2], **QUICK), tmp_path)
    with pytest.raises(UserError, match=r"never trained together. Name one seed, such as .*seed-1"):
        popmarl.evaluate(tmp_path, trust=True)


def test_with_three_teams_two_methods_compare_the_same_in_either_order(tmp_path):
    settings = QUICK | {"env": {"name": "games/kuhn_poker", "players": 3}, "population": 1}
    settings["league"] = {"panel_every": 0}
    configs = (configure(**settings, seed=n, **{"log.label": str(n)}) for n in (1, 2))
    runs = [train(config, tmp_path / str(config.seed)) for config in configs]
    (one,), (other,) = (rated(*x, snapshots=0)["comparisons"] for x in (runs, runs[::-1]))
    assert abs(one["win_rate"] - 0.5) > 1e-3
    assert one["win_rate"] + other["win_rate"] == pytest.approx(1, abs=1e-6)


def test_only_a_competitive_game_has_a_mixture():
    trainer = popmarl.Trainer(configure(env="classic/cartpole", **QUICK))
    with pytest.raises(UserError, match="competing teams"):
        trainer.policy(trainer.init(), member="mixture")


def test_three_teams_have_mixtures_without_a_solved_game():
    """Each of three plays the default matrix against both of the others."""
    payoffs = np.array(make_env("games/matrix").payoffs) / 100 + 0.5
    contest = Contest.__new__(Contest)
    contest.win_rates = dict.fromkeys([(0, 1), (0, 2), (1, 2)], payoffs)
    contest.solved, contest._symmetric, contest._sizes = None, False, [3] * 3
    mixture = contest.mixture()
    for side, own in enumerate(mixture):
        earned = sum(payoffs @ other for n, other in enumerate(mixture) if n != side)
        assert earned.max() - own @ earned < 1e-3


class Renamed(Duel):
    teams = (replace(Duel.teams[1], name="x"), Team("y", 1, Box((3,)), Discrete(2)))


def test_a_team_that_the_source_lacks_gets_one_that_fits_in_every_command(duel_run):
    """`x` is like `right`, which is neither its namesake nor the source's first."""
    right = duel_run.policy("right", 0).params
    found = Finder(trust=True)(duel_run.path, env := make_env(Renamed))
    assert found.teams_for(env) == {"x": "right"}
    assert outline(str(duel_run.path), env.teams[0], env).players == 3
    base = configure(duel_run.config, env=Renamed, learner={"learning_rate": 1e-3})
    plan = make_plan(configure(base, partners={"pool": duel_run.path}))
    pool = frozen_policies(plan, trust=True)
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x[0], y), pool, right)
    plan = make_plan(configure(base, teams={"x": {"init_from": duel_run.path, "frozen": True}}))
    kernel = right.actor["params"]["head"]["kernel"]
    assert any(np.array_equal(x[0], kernel) for x in initial_weights(plan, True)["x"].values())


@pytest.mark.parametrize(
    ("game", "who", "folder"),
    [
        (None, "pretrained", "pretrained/ramp_defence"),
        (None, "pretrained:box_surfing", "courtyard/box_surfing"),
        (make_env("rooms"), "pretrained", "pretrained/rooms"),
        (make_env("rooms"), "pretrained:ramp_use", "pretrained/ramp_use"),
        (make_env("rooms", ramp_locks=True), "pretrained:ramp_use", "rooms/ramp_use"),
        (make_env("physics"), "pretrained:box_surfing", "physics/box_surfing"),
        (None, "pretrained:physics", "physics/surf_defence"),
        (make_env("shelter"), "pretrained", "rooms/ramp_defence"),
    ],
)
def test_a_shipped_name_means_the_pair_of_that_game(game, who, folder):
    files = player_names.policy_files(who, game)
    assert [path.parent.match(folder) for path in files] == [True, True]


@pytest.mark.promise
def test_exploit_takes_the_result_says_so_and_keeps_it(nash, tmp_path):
    found = popmarl.exploit(nash, team="first", episodes=1000, out=tmp_path, **QUICK)
    kept = popmarl.load_policy(tmp_path / "frozen-1-second.safetensors", learner=Habit)
    assert shares_of(kept) == pytest.approx(EQUILIBRIUM, abs=1e-4)
    assert found["frozen"] == {"first": "first/mixture", "second": "second/mixture"}
    assert found["teams"]["first"]["exact_best"] == pytest.approx(0, abs=1e-3)


@pytest.mark.promise
def test_the_exported_result_of_kuhn_poker_loses_no_more_than_its_nash_conv_allows(tmp_path):
    """OpenSpiel's best responses are to what the files do, as counted in whole episodes."""
    league = {"snapshots": 16, "evaluation_games": 256, "panel_every": 0}
    config = configure("kuhn-poker", steps=400_000, league=league, devices=1, log=QUICK["log"])
    run, game = train(config, tmp_path / "run"), pyspiel.load_game("kuhn_poker")
    rated, env, counted = run.league(), run.plan.env, TabularPolicy(game)
    keys, games = iter(jax.random.split(jax.random.key(0), 12)), 100_000
    for team, side in zip(env.teams, env.tree.sides, strict=True):
        policy = popmarl.load_policy(
            run.policy(team.name).export(tmp_path / f"{team.name}.safetensors")
        )
        played = {}
        for place, name in enumerate(side.names):  # a second decision is reached only by passing
            views = np.tile(env.observe(take(side.states, place))[team.name].view, (games, 1))
            before, memory = played.get(name[:-2], (np.zeros(games), None))
            actions, _ = played[name] = policy.act(views, next(keys), memory)
            bets = np.asarray(actions)[before == 0].mean() if (before == 0).any() else 0
            counted.policy_for_key(name)[:] = [1 - bets, bets]

    assert rated["nash_conv"] < min(rated["members_nash_conv"]) / 2
    assert exploitability.nash_conv(game, counted) == pytest.approx(rated["nash_conv"], abs=0.005)
    for seat, value in enumerate((-1 / 18, 1 / 18)):
        earned = best_response.BestResponsePolicy(game, seat, counted).value(
            game.new_initial_state()
        )
        assert earned - value <= rated["nash_conv"] + 0.005
