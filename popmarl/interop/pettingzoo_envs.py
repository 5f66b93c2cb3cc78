"""Any game, as PettingZoo's `ParallelEnv` or its `AECEnv`."""

from typing import Any

import numpy as np
import pettingzoo
from gymnasium import spaces

from popmarl.core.errors import UserError
from popmarl.envs.protocol import Env
from popmarl.interop.stepped import Stepped


class _Shared:
    def __init__(self, env: Env, render_mode: str | None) -> None:
        self._game, self._generator = Stepped(env, render_mode), np.random.default_rng()
        self.metadata = self._game.metadata | {"name": "popmarl"}
        self.render_mode, self.possible_agents = render_mode, list(self._game.seats)
        self.observation_spaces = self._game.view_spaces
        self.action_spaces = self._game.action_spaces
        self.agents: list[str] = []

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def render(self) -> Any:
        return self._game.render()

    def close(self) -> None:
        """It holds nothing that needs closing."""

    def _start(self, seed: int | None) -> None:
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        self._game.reset(self._generator)
        self.agents = list(self.possible_agents)


class AtOnce(_Shared, pettingzoo.ParallelEnv):  # type: ignore[misc]
    """Every agent stays until the episode ends, since its team's rewards still reach it."""

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], ...]:
        self._start(seed)
        return self._views(), self._game.infos()

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        outcome = self._game.step(actions)
        if self._game.is_over:
            self.agents = []
        return self._views(), *outcome, self._game.infos()

    def _views(self) -> dict[str, Any]:
        return {agent: self._game.view(agent) for agent in self.possible_agents}


class InTurns(_Shared, pettingzoo.AECEnv):  # type: ignore[misc]
    """The active agents choose one after another, and then the game takes its step."""

    def __init__(self, env: Env, render_mode: str | None) -> None:
        super().__init__(env, render_mode)
        self.observation_spaces = {
            agent: spaces.Dict(observation=view, action_mask=self._game.mask_space(agent))
            if self._game.has_mask(agent)
            else view
            for agent, view in self.observation_spaces.items()
        }
        self._chosen: dict[str, Any] = {}

    def observe(self, agent: str) -> Any:
        game, view = self._game, self._game.view(agent)
        return (
            {"observation": view, "action_mask": game.mask(agent)} if game.has_mask(agent) else view
        )

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self._start(seed)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self._chosen = {}
        self._pass_the_turn()

    def step(self, action: Any) -> None:
        if not self.agents:
            raise UserError("No episode is being played. Call reset first.")
        if self._game.is_over:
            self._was_dead_step(action)
            return
        self._chosen[self.agent_selection] = self._game.checked(self.agent_selection, action)
        self._cumulative_rewards[self.agent_selection] = 0.0
        self._clear_rewards()
        self._pass_the_turn()

    def _pass_the_turn(self) -> None:
        game = self._game
        while not (game.is_over or self._waiting()):
            rewards, self.terminations, self.truncations = game.step(self._chosen)
            self.rewards = {agent: x + rewards[agent] for agent, x in self.rewards.items()}
            self._chosen = {}
        self._accumulate_rewards()
        self.infos = game.infos()
        self.agent_selection = (self.agents if game.is_over else self._waiting())[0]

    def _waiting(self) -> list[str]:
        return [x for x in self.agents if self._game.seen[x].active and x not in self._chosen]
