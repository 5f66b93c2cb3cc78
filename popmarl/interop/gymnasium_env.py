"""A game of one agent, as Gymnasium's `Env`."""

from typing import Any

import gymnasium
import numpy as np

from popmarl.core.errors import UserError
from popmarl.envs.protocol import Env
from popmarl.interop.stepped import Stepped


class GymnasiumEnv(gymnasium.Env[Any, Any]):
    def __init__(self, env: Env, render_mode: str | None) -> None:
        if (agents := sum(team.size for team in env.teams)) > 1:
            raise UserError(
                f"Gymnasium's games have one agent, and this has {agents}. Use to_pettingzoo."
            )
        self._game = game = Stepped(env, render_mode)
        (self._agent,) = game.seats
        self.metadata, self.render_mode = game.metadata, render_mode
        self.observation_space = game.view_spaces[self._agent]
        self.action_space = game.action_spaces[self._agent]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._game.reset(self.np_random)
        return self._game.view(self._agent), self._game.infos()[self._agent]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        game, agent = self._game, self._agent
        rewards, terminated, truncated = game.step({agent: action})
        return (
            game.view(agent),
            rewards[agent],
            terminated[agent],
            truncated[agent],
            game.infos()[agent],
        )

    def action_masks(self) -> np.ndarray:
        """For the `MaskablePPO` of sb3-contrib."""
        return np.array(self._game.seen[self._agent].legal)

    def render(self) -> Any:
        return self._game.render()
