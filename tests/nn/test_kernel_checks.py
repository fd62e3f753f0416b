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
from sgan_lightning.nn import activation, kernels, resampling
from sgan_lightning.nn.kernels import checking
from sgan_lightning.nn.kernels.checking import Case, Verdict, compare, describe
from sgan_plugins.architectures.stylegan3 import banded, nonlinearity
from small import tiny

LAUNCHERS = """
import os
from sgan_lightning.nn.resampling import _stock as right

def wrong_gradient(x, f, rows, columns, gain, flip, channels_last):
    return right(x, f, rows, columns, gain * (1.1 if flip else 1), flip, channels_last)

def slightly_wrong(*arguments):
    return right(*arguments) * 1.01

def infinite(*arguments):
    return right(*arguments) / 0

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
    children, start = [], kernels._checker._start
    monkeypatch.setattr(kernels._checker, "_start", lambda: children.append(start()) or children[-1])

    def use(*names):
        monkeypatch.setitem(vars(resampling.KERNEL), "launchers", [f"stand_ins:{name}" for name in names])
        return children

    yield use
    kernels._checker.stop()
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
    assert "FIR resampling" in line and "at 3×4×4 in float32 is off by 10.00%" in line

    kernels._chosen.clear(), kernels._failures.clear()  # as in the next process
    with pytest.raises(UserError, match=r"trainer.triton is true.*FIR resampling.*10.00%"):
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
    assert list(kernels._chosen[resampling.KERNEL.name, torch.float32].values()) == [
        resampling._stock
    ]  # still in use


def blur_case(launcher, dtype):
    x, axis = torch.empty(1, 8, 8, 8, dtype=dtype), (1, 1, 2, 1)
    operands = map(describe, (x, nn.lowpass(), axis, axis, 1.0, False, False))
    return Case(resampling._stock, f"stand_ins:{launcher}", x.device, tuple(operands), 1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_kernel_is_held_to_the_error_of_pytorchs_own_operators(use, dtype):
    assert compare(blur_case("right", dtype)) == Verdict()
    assert "off by 1." in compare(blur_case("slightly_wrong", dtype)).fault
    assert "not finite" in compare(blur_case("infinite", dtype)).fault


@pytest.mark.parametrize("linearized", [False, True])
def test_stylegan3s_kernel_passes_that_check_in_half_precision(triton, linearized):
    sinc, x = nonlinearity.design_lowpass(12, 6, 8, 32), torch.empty(1, 4, 20, 20, dtype=torch.float16)
    description = nonlinearity.FilteredLeakyReLU(sinc, sinc, 2, 2, (9, 8, 9, 8)).description
    stock, more = (banded.linearized, (x, False)) if linearized else (banded.activate, ())
    operands = tuple(map(describe, (x, description, *more)))
    assert compare(Case(stock, nonlinearity.LAUNCHERS[0], x.device, operands, floor=0)) == Verdict()


def test_a_kernel_is_slower_only_beyond_the_cost_of_launching(use, monkeypatch):
    for times, slower in ([0.09, 0.03], False), ([3, 2], True), ([2, 3], False):
        monkeypatch.setattr(checking, "_milliseconds", lambda *_, times=times: times.pop(0))
        assert compare(blur_case("right", torch.float32)).slower == slower


def chosen(kernel, setting="auto", dtype=torch.float32):
    with nn.choose_kernels(setting, torch.device("cpu")):
        return kernel._choose((torch.ones(1, 1, 2, 2, dtype=dtype),))


def test_a_slow_kernel_gives_way_to_its_next_form_or_to_pytorch(triton, monkeypatch, capsys):
    verdicts = {"torch:sin": Verdict(slower=True), "torch:cos": Verdict(), "torch:tan": Verdict("is wrong")}
    monkeypatch.setattr(kernels._checker, "check", lambda case: verdicts[case.launcher])
    assert chosen(kernels.Kernel("a", torch.abs, ("torch:sin", "torch:cos"))) is torch.cos
    slow = kernels.Kernel("b", torch.abs, ("torch:sin", "torch:tan"))
    assert chosen(slow) is torch.abs and chosen(slow, True) is torch.sin
    assert not warnings(capsys)


def test_a_fault_in_one_type_spares_the_others(triton, monkeypatch):
    def check(case):
        return Verdict("does not compile" if case.arguments[0].dtype == torch.float32 else None)

    monkeypatch.setattr(kernels._checker, "check", check)
    kernel = kernels.Kernel("a", torch.abs, ("torch:sin",))
    assert chosen(kernel) is torch.abs and chosen(kernel, dtype=torch.bfloat16) is torch.sin


def test_an_older_card_never_builds_stylegan3s_kernel(triton, monkeypatch):
    monkeypatch.setattr(kernels, "is_before_ampere", lambda device: True)
    monkeypatch.setattr(kernels._checker, "check", lambda case: pytest.fail("a kernel was built"))
    sinc, x = nonlinearity.design_lowpass(12, 6, 8, 32), torch.randn(1, 2, 8, 8, requires_grad=True)
    nonlinearity.FilteredLeakyReLU(sinc, sinc, 2, 2, (9, 8, 9, 8))(x).sum().backward()
    assert x.grad.any()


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

    monkeypatch.setattr(checking, "_toolchain", toolchain)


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
    assert "FIR resampling" in line and "off by 10.00%" in line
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
@pytest.mark.parametrize("capability", [75, 80, 90, "gfx90a"])
def test_the_kernels_compile_ahead_of_time(capability):
    pytest.importorskip("triton")
    command = [sys.executable, "-P", Path(__file__).with_name("compile_kernels.py"), str(capability)]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    built = {
        "fir kernel",
        "activation kernel",
        "kernel transpose",
        "kernel one_plane",
        "kernel many_planes",
    }
    assert set(done.stdout.splitlines()) == built
