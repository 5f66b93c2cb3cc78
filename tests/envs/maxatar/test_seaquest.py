"""Seaquest's tables, against the rules played one thing at a time with lists of no fixed size."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from popmarl import make_env
from popmarl.envs.maxatar.planes import unpack
from popmarl.envs.maxatar.seaquest import Draws

GAME = make_env("maxatar/seaquest")
TORPEDO, SHELL, FISH, SUBMARINE = 2, 4, 5, 6  # channels


@dataclass(eq=False)
class Thing:
    row: int
    column: int
    heading: int
    wait: int = 0
    born: int = 0

    @property
    def cell(self):
        return self.row, self.column

    def advance(self, among):
        self.column += self.heading
        if not 0 <= self.column <= 9:
            among.remove(self)


class Sea:
    """The enemies, torpedoes and shells around a player whose moves and level are given."""

    def __init__(self):
        self.things = {kind: [] for kind in (TORPEDO, SHELL, FISH, SUBMARINE)}
        self.time, self.next_spawn, self.next_shot = 0, 21, 1

    def step(self, player, fires, level, draws):
        self.time += 1
        self.reward, self.hit, self.delay = 0, False, [5, 5, 4, 4, 3, 3, *[2] * 14][level]
        if self.time == self.next_spawn:
            self.next_spawn += 20 - level
            self.spawn(*draws[:3])
        if fires and self.time >= self.next_shot:
            self.next_shot = self.time + 5
            self.things[TORPEDO].append(Thing(*player))
        self.move_torpedoes()
        self.swim(SUBMARINE, player[:2])
        for shell in list(self.things[SHELL]):
            self.hit |= shell.cell == player[:2]
            shell.advance(self.things[SHELL])
            self.hit |= shell.cell == player[:2]
        self.swim(FISH, player[:2])

    def spawn(self, rightward, submarine, row):
        heading = 1 if rightward else -1
        enemies = self.things[FISH] + self.things[SUBMARINE]
        if not any(enemy.row == row and enemy.heading != heading for enemy in enemies):
            enemy = Thing(row, 0 if rightward else 9, heading, self.delay, self.time)
            self.things[SUBMARINE if submarine else FISH].append(enemy)

    def move_torpedoes(self):
        for torpedo in list(self.things[TORPEDO]):
            torpedo.advance(self.things[TORPEDO])
            for kind in (FISH, SUBMARINE):
                if there := [enemy for enemy in self.things[kind] if enemy.cell == torpedo.cell]:
                    self.explode(torpedo, kind, there[0])
                    break

    def swim(self, kind, player):
        for enemy in self.things[kind][::-1]:
            self.hit |= enemy.cell == player
            if enemy.wait:
                enemy.wait -= 1
            else:
                enemy.wait = self.delay
                enemy.advance(self.things[kind])
                there = [torpedo for torpedo in self.things[TORPEDO] if torpedo.cell == enemy.cell]
                self.hit |= enemy.cell == player
                if there and enemy.cell != player:
                    self.explode(there[0], kind, enemy)
            due = kind == SUBMARINE and (self.time - enemy.born) % 11 == 10
            if due and 0 <= enemy.column <= 9:
                self.things[SHELL].append(Thing(enemy.row, enemy.column, enemy.heading))

    def explode(self, torpedo, kind, enemy):
        self.things[TORPEDO].remove(torpedo)
        self.things[kind].remove(enemy)
        self.reward += 1


@jax.jit
def play(actions, levels, draws):
    """Death is ignored, and neither oxygen nor divers run out."""

    def step(world, given):
        action, level, draws = given
        world = world._replace(level=level, oxygen=jnp.int32(200), crew=jnp.int32(3))
        world, reward, ended = GAME.advance(world, action, Draws(*draws))
        return world, (jnp.stack(world.player[:3]), reward, ended, unpack(GAME.planes(world)))

    return jax.lax.scan(step, GAME.start(()), (actions, levels, draws))[1]


STEPS = 6000
RAMP = np.minimum(np.arange(STEPS) // 2, 19)  # as fast as a player can surface


@pytest.mark.parametrize(
    ("levels", "one_way", "lanes", "armed", "crowd"),
    [
        (RAMP, True, 8, False, 30),
        (np.minimum(np.maximum(np.arange(STEPS) - 21, 0) // 2, 19), True, 8, False, 30),
        (RAMP, True, 2, True, 28),
        (RAMP, False, 8, True, 20),
        (np.minimum(RAMP, 18), True, 1, True, 14),
    ],
)
def test_no_enemy_is_dropped_or_out_of_turn_in_the_fullest_seas(
    levels, one_way, lanes, armed, crowd
):
    random = np.random.default_rng(0)
    actions = random.choice([1, 2, 2, 3, 4, 5, 5] if armed else [1, 2, 3, 4], STEPS)
    draws = random.integers([one_way, 0, 1, 0, 1], [2, 2, lanes + 1, 2, 9], (STEPS, 5))
    players, rewards, ended, views = jax.device_get(play(actions, levels, draws))

    sea, most = Sea(), 0
    for now in range(STEPS):
        sea.step(tuple(players[now].tolist()), actions[now] == 5, levels[now], draws[now].tolist())
        assert (rewards[now], ended[now]) == (sea.reward, sea.hit), now
        for channel, things in sea.things.items():
            shown = {tuple(cell) for cell in np.argwhere(views[now, ..., channel]).tolist()}
            assert shown == {thing.cell for thing in things}, now
        most = max(most, len(sea.things[FISH]) + len(sea.things[SUBMARINE]))
    assert most >= crowd - 1  # one leaves in the step in which the last of a full table appears
    assert (rewards.sum() > 50) == armed
