import pytest
import torch

from sgan_lightning.nn.kernels import dispatch


@pytest.fixture
def triton(device, monkeypatch):
    """No verdicts yet. A CPU runs the kernels in Triton's interpreter, if they are imported so."""
    if device.type == "cpu":
        if torch.cuda.is_available():
            pytest.skip("the GPU runs the kernels itself")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        monkeypatch.setattr(dispatch, "INTERPRETED", True)
    pytest.importorskip("triton")
    monkeypatch.setattr(dispatch, "_passed", {})
    monkeypatch.setattr(dispatch, "_failures", {})
