import json
import socket
import struct
from unittest import mock

import pytest
from PIL import Image
from wandb.proto.wandb_internal_pb2 import Record

from sgan_lightning import resume, train
from sgan_lightning.config.sections import WandbSettings
from sgan_lightning.errors import UserError
from sgan_lightning.runs.tracking import wandb_mode
from small import tiny

BLOCK, HEADER = 32768, 7


def records(path):
    """An offline run's log is blocks of chunks; a chunk of type 1 or 4 ends a record."""
    data, at, pending = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + HEADER : at + HEADER + length]
        at += HEADER + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read(log):
    found = list(records(log))
    history = [as_dict(record.history.item) for record in found if record.HasField("history")]
    start = next(record.run for record in found if record.HasField("run"))
    (code,) = (record.exit.exit_code for record in found if record.HasField("exit"))
    return found, history, start, code


def test_an_offline_run_records_its_rows_and_grids_through_a_resumption_and_nothing_private(
    cheap_metric, tmp_path
):
    settings = ["wandb.mode=offline", "wandb.log_model=true", "train.log_every_kimg=0.008", cheap_metric]
    run = train(*tiny(), *settings, "train.max_seconds=1e-9", out=tmp_path / "run")
    (first,) = run.path.glob("wandb/offline-run-*/*.wandb")
    first = first.parent.rename(tmp_path / "first") / first.name  # folders are named by the second
    _, before, start, code = read(first)
    assert (start.resumed, code) == (False, 75)
    assert not any(key.startswith("reals") for row in before for key in row)

    resume(run, "train.max_seconds=null", "wandb.log_reals=true")
    (log,) = run.path.glob("wandb/offline-run-*/*.wandb")
    found, history, start, code = read(log)
    assert (log.name, start.resume, start.resumed, code) == (first.name, True, True, 0)
    assert [row["_step"] for row in before + history] == list(range(len(before + history)))
    for row in run.rows:
        logged = {
            key: value
            for each in before + history
            if each["kimg"] == row["kimg"]
            for key, value in each.items()
        }
        assert {key: logged[key] for key in row} == pytest.approx(row)
    assert logged.keys() >= {"fd_test_resnet", "lr/generator", "grad_norm/generator", "system/memory_gb"}
    assert "reals.path" in history[0]
    grid = Image.open(log.parent / "files" / history[-1]["samples.path"])
    assert grid.convert("L").tobytes() == Image.open(run.samples[-1]).tobytes()
    assert any(record.metric.step_metric == "kimg" for record in found)
    assert any("best" in record.artifact.aliases for record in found)
    assert as_dict(start.config.update)["variant"] == run.experiment.config["variant"]
    assert start.host != socket.gethostname()
    assert str(tmp_path.parent).encode() not in first.read_bytes()


@pytest.mark.parametrize(
    ("config", "environment", "expected"),
    [
        ("offline", "", "offline"),
        ("online", "", "online"),
        ("offline", "online", "online"),
        ("online", "offline", "offline"),
        ("online", "disabled", "disabled"),
        ("disabled", "online", "disabled"),
    ],
)
def test_online_only_when_asked(monkeypatch, config, environment, expected):
    monkeypatch.setenv("WANDB_MODE", environment)
    monkeypatch.setattr("wandb.login", lambda **_: True)
    assert wandb_mode(WandbSettings(mode=config)) == expected


def test_the_key_is_wandbs_to_find_and_its_absence_an_error_not_a_prompt(monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    with mock.patch("wandb.login", autospec=True, side_effect=[True, False]) as login:
        assert wandb_mode(WandbSettings(mode="online")) == "online"
        with pytest.raises(UserError, match="wandb login"):
            wandb_mode(WandbSettings(mode="online"))
    login.assert_called_with(prompt=False, verify=False)
