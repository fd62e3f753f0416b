import pytest
import torch

from sgan_lightning.nn import kernels


@pytest.fixture
def triton(device, monkeypatch):
    """No verdicts yet. A CPU runs the kernels in Triton's interpreter, if they are imported so."""
    if device.type == "cpu":
        if torch.cuda.is_available():
            pytest.skip("the GPU runs the kernels itself")
        monkeypatch.setenv("TRITON_INTERPRET", "1")
        monkeypatch.setattr(kernels, "INTERPRETED", True)
    pytest.importorskip("triton")
    monkeypatch.setattr(kernels, "_chosen", {})
    monkeypatch.setattr(kernels, "_failures", {})
