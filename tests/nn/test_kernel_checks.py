"""A kernel runs only once it has passed in a child process. Any failure costs speed alone."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sgan_lightning import load, nn
from sgan_lightning.cli import main
from sgan_lightning.errors import UserError
from sgan_lightning.nn import activation, resampling
from sgan_lightning.nn.kernels import checker, dispatch
from small import tiny

LAUNCHERS = """
import os
from sgan_lightning.nn.resampling import _stock as right

def wrong_gradient(x, f, rows, columns, gain, flip, channels_last):
    return right(x, f, rows, columns, gain * (1.1 if flip else 1), flip, channels_last)

def crashing(*arguments):
    os._exit(1)
"""


@pytest.fixture
def device():
    return torch.device("cpu")


@pytest.fixture
def use(triton, monkeypatch, tmp_path):
    """Puts stand-ins in the place of the FIR kernel, and gives the list of the child processes started."""
    (tmp_path / "stand_ins.py").write_text(LAUNCHERS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SGAN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(vars(activation.KERNEL), "launchers", (f"{activation.__name__}:_stock",))
    children, start = [], dispatch._checker._start
    monkeypatch.setattr(dispatch._checker, "_start", lambda: children.append(start()) or children[-1])

    def use(*names):
        monkeypatch.setitem(vars(resampling.KERNEL), "launchers", [f"stand_ins:{name}" for name in names])
        return children

    yield use
    dispatch._checker.stop()
    sys.modules.pop("stand_ins", None)


def work(count=2):
    x = torch.randn(count, 3, 8, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    y = nn.downsample(nn.blur(x, nn.lowpass()), nn.lowpass())
    return torch.autograd.grad(y.square().sum(), x)[0]


def warnings(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if "Going on more slowly without" in line]


def test_one_child_checks_every_shape_and_its_verdicts_are_kept(use, capsys, device):
    children = use("wrong_gradient")
    with nn.choose_kernels(False, device):
        expected = work()
    assert not children
    with nn.choose_kernels("auto", device, work):
        assert torch.equal(work(), expected)
    (line,) = warnings(capsys)
    assert "FIR resampling" in line and "differs from its reference by 0.1 at 3×4×4 in float32" in line

    dispatch._passed.clear(), dispatch._failures.clear()  # as in the next process
    with pytest.raises(UserError, match=r"trainer.triton is true.*FIR resampling.*differs"):
        nn.choose_kernels(True, device, lambda: work(count=5))
    assert len(children) == 1 and children[0].poll() is not None


@pytest.mark.slow
def test_after_a_crash_the_next_form_of_a_kernel_is_tried(use, capsys):
    children = use("crashing", "right")
    nn.blur(torch.randn(1, 2, 4, 4), nn.lowpass())  # outside training, with no block
    assert len(children) == 2 and not warnings(capsys)
    use("crashing")
    nn.blur(torch.randn(1, 2, 5, 5), nn.lowpass())
    assert "crashed" in warnings(capsys)[0]
    assert list(dispatch._passed[resampling.KERNEL.name].values()) == [resampling._stock]  # still in use


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    """On a GPU, Triton's first act is to build its driver's C code."""

    def toolchain(device):
        from triton.runtime.build import compile_module_from_src

        with monkeypatch.context() as patch:
            patch.setenv("PATH", "")
            patch.setenv("TRITON_CACHE_DIR", str(tmp_path))
            patch.delenv("CC", raising=False)
            compile_module_from_src("int driver;", "driver")

    monkeypatch.setattr(checker, "_toolchain", toolchain)


def sgan_train(monkeypatch, out, setting):
    arguments = [*tiny(), "train.kimg=0.008", f"trainer.triton={setting}", "--out", str(out)]
    monkeypatch.setattr(sys, "argv", ["sgan", "train", *arguments])
    with pytest.raises(SystemExit) as end:
        main()
    return end.value.code


@pytest.mark.slow
def test_a_run_goes_on_without_a_wrong_kernel(use, monkeypatch, tmp_path, capsys):
    use("wrong_gradient")
    assert not sgan_train(monkeypatch, tmp_path / "auto", "auto")
    (line,) = warnings(capsys)
    assert "FIR resampling" in line and "differs from its reference" in line
    assert not sgan_train(monkeypatch, tmp_path / "plain", "false")
    found, expected = (load(tmp_path / name, "cpu").generator.state_dict() for name in ("auto", "plain"))
    torch.testing.assert_close(found, expected)


def test_a_run_goes_on_without_a_compiler(use, no_compiler, monkeypatch, tmp_path, capsys):
    children = use("right")
    assert not sgan_train(monkeypatch, tmp_path / "auto", "auto")
    (line,) = warnings(capsys)
    assert "Triton" in line and "C compiler" in line and not children
    assert sgan_train(monkeypatch, tmp_path / "insisting", "true")
    assert "trainer.triton is true" in capsys.readouterr().err
    assert not sgan_train(monkeypatch, tmp_path / "plain", "false")
    found, expected = (load(tmp_path / name, "cpu").generator.state_dict() for name in ("auto", "plain"))
    torch.testing.assert_close(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("capability", [75, 80, 90])
def test_the_kernels_compile_ahead_of_time(capability):
    pytest.importorskip("triton")
    command = [sys.executable, "-P", Path(__file__).with_name("compile_kernels.py"), str(capability)]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kernels = {"fir kernel", "activation kernel", "layout kernel", "kernel one_plane", "kernel many_planes"}
    assert set(done.stdout.splitlines()) == kernels
