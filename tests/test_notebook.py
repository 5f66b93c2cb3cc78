import nbclient
import nbformat
import pytest

from tests.commands import ROOT
from tests.conftest import TINY


@pytest.mark.promise
def test_the_notebook_shows_one_bar_the_gif_and_the_curves(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(ROOT / "experiments/hide_and_seek.ipynb", 4)
    _, training, watching, plotting = (x for x in notebook.cells if x.cell_type == "code")
    training.source = training.source.replace("seed=0", f"population=1, **{TINY}")
    nbclient.execute(notebook, cwd=tmp_path)

    def shown(cell, kind):
        return [x.data[kind] for x in cell.outputs if kind in x.get("data", {})]

    (bar,) = (text for text in shown(training, "text/plain") if "steps/s" in text)
    assert ("━" in bar, "100%" in bar, "fort" in bar) == (True, True, True)
    assert len(shown(watching, "image/gif")) == len(shown(plotting, "image/png")) == 1
