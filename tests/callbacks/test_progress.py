import io

import pytest
from rich.console import Console

from popmarl import configure
from popmarl.callbacks.progress import ProgressBar
from popmarl.config.plan import make_plan
from tests.toys import Counter, Duel


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_speed_time_left_and_statistics(terminal):
    console = Console(file=io.StringIO(), force_terminal=terminal, width=100, _environ={})
    config = configure(env=Duel("[fort]"), learner=Counter(4, 5), steps=1000)
    progress = ProgressBar(console, make_plan(config))
    a, b = ({"team": team, "member": 0} for team in "ab")
    progress.on_log([a | {"[fort]": 0.25}, b | {"[fort]": 0.75}])
    progress.on_log([a | {"[fort]": None, "episode_return": 3}])
    progress.on_progress(250, 40.0)
    progress.on_end(None, None)
    text = console.file.getvalue()
    for part in ("25%", "40 steps/s", "0:01:15 left", "[fort] 0.50", "a return 3.00"):
        assert part in text
    assert ("━" in text) == ("\x1b" in text) == terminal


def test_the_return_that_is_shown_is_the_main_agents_and_no_exploiters():
    console = Console(file=io.StringIO(), force_terminal=False)
    config = configure(env=Duel, population=3, league={"matchmaking": "alphastar"})
    progress = ProgressBar(console, make_plan(config))
    progress.on_log([{"team": "left", "member": n, "episode_return": n + 1} for n in range(3)])
    progress.on_log([{"team": "left", "member": 0, "exploitability": 0.5}])
    progress.on_progress(250, 40.0)
    assert "left return 1.00  exploitability at least 0.50" in console.file.getvalue()
