import re
from pathlib import Path

import pytest

import popmarl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_that_exist(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_exists_and_is_documented():
    manual = (ROOT / "docs/python.md").read_text("utf-8")
    for name in popmarl.__all__:
        assert getattr(popmarl, name).__name__ == name
        assert re.search(rf"`{name}[`(]", manual), name


def test_the_example_of_settings_is_valid(tmp_path):
    (tmp_path / "example.toml").write_text(blocks("docs/settings.md", "toml")[0])
    assert popmarl.configure(tmp_path / "example.toml").env.built.seekers == 3


def test_the_example_of_your_own_code_trains(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/python.md", "python")[-1], {"__name__": "example"})
    assert capsys.readouterr().out.count("'score'") == 4
