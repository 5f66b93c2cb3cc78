import pytest

from popmarl.reports.finals import Earned, Finals
from popmarl.reports.run_logs import RunLogs
from popmarl.storage.rows import measure_of


@pytest.fixture
def scored_as_logged(monkeypatch):
    """A made-up run has no policies. With this, its members earn what they last logged."""

    def played(logs):
        if not logs.curves or any((logs.diverged_at(x) < float("inf")).all() for x in logs.curves):
            return "It has no policies."
        scores = {
            team: Earned(own[measure_of(own)].values[-1], {}) for team, own in logs.curves.items()
        }
        return Finals("return", logs.steps, 1, 0, scores)

    monkeypatch.setattr(RunLogs, "_played", property(played))
