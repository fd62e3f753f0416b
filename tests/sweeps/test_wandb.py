import json
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import wandb
import yaml
from PIL import Image
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from sgan_lightning import compare, load
from sgan_lightning.runs import Run
from sgan_lightning.runs.launch import preview

AGENT_FILE = Path(__file__).parents[2] / "docs" / "sweeps" / "wandb-agent.yaml"


@pytest.fixture
def init(monkeypatch):
    mock = MagicMock()
    mock.return_value.id = "id"
    monkeypatch.setattr(wandb, "init", mock)
    return mock


def test_an_agents_runs_get_their_own_folders_and_its_ids(sgan, base, init, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_SWEEP_ID", "s1")
    file = yaml.safe_load(AGENT_FILE.read_text())
    for run_id, gamma in (("first", 1e-05), ("second", 2.5)):
        values = dict(zip(file["parameters"], (gamma, 0.5, "hinge"), strict=True))
        command = {"args": {key: {"value": value} for key, value in values.items()}}
        arguments = create_sweep_command_args(command)["args_no_hyphens"]
        assert file["metric"]["name"] in preview(*file["command"][2:-1], *arguments).config["metrics"]
        monkeypatch.setenv("WANDB_RUN_ID", run_id)
        sgan("train", *base, "wandb.mode=offline", *arguments)

        run = Run(tmp_path / "runs" / "sweep-s1" / run_id)
        assert (run.record["wandb_id"], run.experiment.config["regularizers"]["r1"]["gamma"]) == (
            run_id,
            gamma,
        )
        assert not {"id", "project", "entity"} & init.call_args.kwargs.keys()


@pytest.mark.parametrize("asked", [False, True])
def test_the_best_model_is_logged_only_on_request(scored, init, tmp_path, asked):
    scored(tmp_path, [1, 2], "wandb.mode=offline", f"wandb.log_model={asked}")
    logged = [call.args[0] for call in init.return_value.log_artifact.call_args_list]
    assert len(logged) == asked
    for artifact in logged:
        assert load(artifact.manifest.entries["model.safetensors"].local_path).about["kimg"] == 0.008


def test_the_comparison_is_a_table_unless_a_run_keeps_out_of_wandb(scored, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_MODE", "disabled")
        shared = scored(tmp_path / "shared", [3], "wandb.mode=offline")
    compare(shared, scored(tmp_path / "kept", [4]), out=tmp_path / "both")
    assert not (tmp_path / "both" / "wandb").exists()

    compare(shared, out=tmp_path / "one")
    (file,) = tmp_path.glob("one/wandb/offline-run-*/files/media/table/comparison*.json")
    table = json.loads(file.read_text())
    (row,) = (dict(zip(table["columns"], row, strict=True)) for row in table["data"])
    assert (row["experiment"], row["mean"], row["protocol"]) == ("shared", 3, "samples=16")
    (file,) = tmp_path.glob("one/wandb/offline-run-*/files/media/images/curves/fd*.png")
    assert Image.open(file).width == 990
    assert len(list(tmp_path.glob("one/wandb/offline-run-*/files/media/table/rankings*.json"))) == 1
