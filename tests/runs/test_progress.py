import io

import pytest
from rich.console import Console

from popmarl.runs.progress import Progress


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_speed_time_left_and_statistics(terminal):
    console = Console(file=io.StringIO(), force_terminal=terminal, width=100, _environ={})
    with Progress(console, 1000, ["[fort]"]).shown() as progress:
        progress.note([{"team": "a", "[fort]": 0.25}, {"team": "b", "[fort]": 0.75}])
        progress.note([{"team": "a", "[fort]": None, "episode_return": 3}])
        progress.advance(done=250, steps=250, seconds=25, members=4)
    text = console.file.getvalue()
    for part in ("25%", "40 steps/s", "0:01:15 left", "[fort] 0.50", "a return 3.00"):
        assert part in text
    assert ("━" in text) == ("\x1b" in text) == terminal
