"""A GPU that PyTorch cannot use is named, with the line that installs a build for it."""

import os

import pytest
import torch

from sgan_lightning import devices
from sgan_lightning.devices import choose_device
from sgan_lightning.errors import UserError
from sgan_lightning.nn import MismatchError


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    for cached in devices._nvidia_card, devices._warn_once:
        cached.cache_clear()
    yield
    devices._nvidia_card.cache_clear()


def card(monkeypatch, capability):
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_arch_list": ["sm_75", "sm_80", "sm_90", "sm_100"],
        "get_device_capability": capability,
        "get_device_name": "Card",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


def test_a_machine_without_a_gpu_hears_nothing(capsys):
    assert choose_device().type == "cpu" and not capsys.readouterr().err


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (10, 3)])
def test_a_card_that_torch_was_built_for_is_used(monkeypatch, capability):
    card(monkeypatch, capability)
    assert choose_device().type == choose_device("cuda:0").type == "cuda"


@pytest.mark.parametrize(("version", "age", "build"), [((6, 1), "old", "cu126"), ((12, 0), "new", "cu130")])
def test_a_card_that_torch_was_not_built_for_is_named_once(monkeypatch, capsys, version, age, build):
    card(monkeypatch, version)
    assert choose_device().type == choose_device().type == "cpu"
    assert capsys.readouterr().err.count(f"The Card is too {age}") == 1
    with pytest.raises(UserError, match=f"pip install .*/{build}$"):
        choose_device("cuda")


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for nvidia-smi is a shell script")
@pytest.mark.parametrize(("cuda", "cause"), [(None, "has no CUDA for"), ("13.0", "driver is older")])
def test_a_card_that_torch_does_not_see_is_named(monkeypatch, tmp_path, capsys, cuda, cause):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'NVIDIA GeForce RTX 3060, 8.6'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert choose_device().type == "cpu"
    said = capsys.readouterr().err
    assert cause in said and "RTX 3060" in said and "whl/cu126" in said
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.gpu_problem() is None


def test_a_mac_uses_its_gpu_once_a_check_has_passed(monkeypatch, capsys):
    def failing(device):
        raise MismatchError("it is wrong")

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_device("auto", lambda device: None).type == "mps"
    assert choose_device("auto").type == choose_device("auto", failing).type == "cpu"
    assert "it is wrong" in capsys.readouterr().err
