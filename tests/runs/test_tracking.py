import json
import struct

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from popmarl import UserError, train
from tests.toys import duel

FILE_HEADER, CHUNK_HEADER, BLOCK = 7, 7, 32768
WHOLE, LAST = 1, 4


def records(path):
    """W&B's file is a LevelDB log of protocol buffers, cut into chunks at each block's end."""
    data, at, pending = path.read_bytes(), FILE_HEADER, b""
    while at < len(data):
        if BLOCK - at % BLOCK < CHUNK_HEADER:
            at += BLOCK - at % BLOCK
            continue
        _checksum, length, kind = struct.unpack_from("<IHB", data, at)
        at += CHUNK_HEADER + length
        pending += data[at - length : at]
        if kind in (WHOLE, LAST):
            yield Record.FromString(pending)
            pending = b""


def test_each_members_series_is_in_the_wandb_file(tmp_path):
    names = {"project": "p", "entity": "e", "group": "g", "name": "n", "tags": ["t"]}
    run = train(duel(steps=200, log={"wandb": "offline", **names}), tmp_path)
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    stored = list(records(file))

    history = [
        {
            item.key or ".".join(item.nested_key): json.loads(item.value_json)
            for item in r.history.item
        }
        for r in stored
        if r.HasField("history")
    ]
    assert [point["steps"] for point in history] == [40, 80, 120, 160, 200]
    for row in run.metrics():
        point = history[row["steps"] // 40 - 1]
        for name in ("episode_return", "entropy", "switched"):
            assert point.get(f"{row['team']}/{row['member']}/{name}") == row[name]
    members = [history[0][f"left/{member}/entropy"] for member in (0, 1)]
    assert members[0] != members[1]
    assert history[0]["left/entropy"] == pytest.approx(sum(members) / 2)

    about = next(r.run for r in stored if r.HasField("run"))
    found = [about.project, about.entity, about.run_group, about.display_name, list(about.tags)]
    assert found == list(names.values())
    assert about.run_id == json.loads((tmp_path / "run.json").read_text())["wandb_id"]
    assert any(r.metric.step_metric == "steps" for r in stored)


def test_a_missing_login_is_reported_before_anything_is_written(tmp_path, monkeypatch):
    def refuse():
        raise wandb.errors.UsageError("No API key configured.")

    monkeypatch.setattr(wandb, "login", refuse)
    with pytest.raises(UserError, match="wandb login"):
        train(duel(log={"wandb": "online"}), tmp_path / "run")
    assert not (tmp_path / "run").exists()
