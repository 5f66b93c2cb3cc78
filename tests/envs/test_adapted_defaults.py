"""The default settings suit the rules of other people's games."""

import jax
import pytest
from pgx import animal_shogi, gardner_chess
from pgx._src.games import chess, go, shogi

from popmarl import Trainer, configure
from popmarl.arrays.trees import bytes_of

LEARNERS = ("ppo", "mmd", "pqn", "dqn", "sac", "actor_critic")
LONGEST = {  # in moves by both players
    "animal_shogi": animal_shogi.MAX_TERMINATION_STEPS,
    "backgammon": 540,  # it has no limit, and this is the longest of 300 random games
    "chess": chess.MAX_TERMINATION_STEPS,
    "gardner_chess": gardner_chess.MAX_TERMINATION_STEPS,
    "go_9x9": go.Game(9).max_termination_steps,
    "go_19x19": go.Game(19).max_termination_steps,
    "hex": 11 * 11 + 1,
    "othello": 2 * 60,  # were each move followed by a pass
    "shogi": shogi.MAX_TERMINATION_STEPS,
}
QUICK = {("go_19x19", "ppo"), ("go_19x19", "dqn"), ("hex", "ppo")}


def defaults(env, learner):
    return configure(env=env, learner=learner).learner.built


@pytest.mark.parametrize(
    ("game", "learner"),
    [
        pytest.param(x, y, marks=() if (x, y) in QUICK else pytest.mark.slow)
        for x in LONGEST
        for y in LEARNERS
    ],
)
def test_a_third_of_a_win_is_left_at_the_first_move_of_the_longest_game(game, learner):
    assert defaults(f"pgx/{game}", learner).discount ** (LONGEST[game] / 2) > 1 / 3


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_chip_is_worth_the_same_whenever_it_is_won(learner):
    assert defaults("pgx/kuhn_poker", learner).discount == 1


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_discounting_chains_last_and_largest_reward_is_still_the_best(learner):
    assert 1.1 * defaults("gymnax/DiscountingChain-bsuite", learner).discount ** 99 > 1


@pytest.mark.parametrize("learner", ["ppo", "pqn"])
@pytest.mark.parametrize(
    "env", ["gymnax/MemoryChain-bsuite", "gymnax/BernoulliBandit-misc", "jaxmarl/switch_riddle"]
)
def test_a_game_of_remembering_is_played_with_a_memory(env, learner):
    assert defaults(env, learner).memory > 0


@pytest.mark.parametrize(
    ("env", "usual_reward"), [("pgx/2048", 128), ("jaxmarl/MPE_simple_crypto_v3", 510)]
)
def test_large_rewards_are_brought_to_about_one(env, usual_reward):
    assert defaults(env, "ppo").normalise_rewards
    assert 0.5 < defaults(env, "dqn").reward_scale * usual_reward < 2


@pytest.mark.parametrize(("preset", "tuned"), [("tic-tac-toe", 0.4), ("connect-four", 0.3)])
def test_the_short_games_keep_the_settings_that_their_results_were_measured_with(preset, tuned):
    learner = configure(preset).learner.built
    assert (learner.discount, learner.gae_lambda) == (0.9, tuned)


@pytest.mark.slow
@pytest.mark.parametrize("game", [*LONGEST, "2048", "connect_four", "tic_tac_toe"])
def test_alphazero_traces_in_each_open_game_and_a_member_holds_under_a_gigabyte(game):
    trainer = Trainer(configure(env=f"pgx/{game}", learner="alphazero", population=1, devices=1))
    state, _ = jax.eval_shape(lambda: trainer.round(trainer.init()))
    assert bytes_of(state) < 1e9
