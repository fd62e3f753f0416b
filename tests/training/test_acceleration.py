from copy import deepcopy
from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from sgan_lightning import graphs as compiling
from sgan_lightning import resume, train
from sgan_lightning.errors import UserError
from sgan_lightning.testing import Taped
from sgan_lightning.training import Acceleration, GANModule
from sgan_lightning.training.speed import fast_step
from sgan_plugins.losses import Hinge
from small import fit, networks, tiny, training_state

COMPILE = ["trainer.compile=true"]


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()
    compiling._compiled.cache_clear()
    yield
    compiling._compiled.cache_clear()


def compile_with(monkeypatch, backend):
    """Traces whole graphs as the real option does, and generates no code."""
    counter = CompileCounterWithBackend(backend)
    compile_ = partial(torch.compile, backend=counter, fullgraph=True)
    monkeypatch.setattr(torch, "compile", lambda function, options, **given: compile_(function, **given))
    return counter


def test_a_run_may_be_compiled_for_a_part_of_its_length(monkeypatch, tmp_path):
    """Path length and R1 would raise if they went through this backend, which has no second derivative."""
    arguments = [*tiny(), "data.resolution=8", "train.kimg=0.024"]
    eager = train(*arguments, out=tmp_path / "eager")
    graphs = compile_with(monkeypatch, "aot_eager")
    run = train(*arguments, "train.kimg=0.004", out=tmp_path / "mixed")
    resume(run, *COMPILE, "train.kimg=0.020")
    resume(run, "trainer.compile=false", "train.kimg=0.024")
    assert graphs.frame_count == 4  # each network, learning and not
    torch.testing.assert_close(training_state(run), training_state(eager), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("recipe", "changes", "count"),
    [
        ("stylegan3-r", ["generator.layers=3"], 3),
        ("pggan-residual", ["train.kimg=0.056"], 3),
        ("stylegan", ["train.kimg=0.032", "regularizers.r1.interval=1"], 3),
    ],
)
def test_graphs_are_made_once_after_growth_ends(monkeypatch, tmp_path, recipe, changes, count):
    eager = train(*tiny(recipe), *changes, out=tmp_path / "eager")
    graphs = compile_with(monkeypatch, "eager")
    compiled = train(*tiny(recipe), *changes, *COMPILE, out=tmp_path / "compiled")
    assert graphs.frame_count == count
    torch.testing.assert_close(compiled.rows[-1]["loss/generator"], eager.rows[-1]["loss/generator"])


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """There, auto may compile."""
    monkeypatch.setattr(fast_step, "COMPILED_DEVICES", ("cpu",))


def no_compiler(graph, inputs):
    raise RuntimeError("Failed to find C compiler.")


def wrong_code(graph, inputs):
    return lambda *given: [3 * result for result in graph(*given)]


@pytest.mark.parametrize(("backend", "cause"), [(no_compiler, "C compiler"), (wrong_code, "is off by")])
def test_a_compiler_that_fails_costs_one_line(monkeypatch, capsys, as_on_a_gpu, backend, cause):
    monkeypatch.setattr(fast_step, "COMPILE_FROM_SECONDS", 0)
    compile_with(monkeypatch, backend)
    modules = [plain := GANModule(*networks(size=4), Hinge()), deepcopy(plain), deepcopy(plain)]
    for module, setting in zip(modules, (False, "auto", True), strict=True):
        module.acceleration = Taped(compile=setting)
    for module in modules[:2]:
        torch.manual_seed(1)
        fit(module, 3, torch.rand(12, 1, 4, 4) * 2 - 1)
    torch.testing.assert_close(modules[1].state_dict(), plain.state_dict(), rtol=0, atol=0)
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "without trainer.compile" in line]
    assert cause in line
    with pytest.raises(UserError, match=cause):
        fit(modules[2], 1, torch.rand(4, 1, 4, 4) * 2 - 1)


@pytest.mark.parametrize(
    ("kimg", "seconds", "compiles"),
    [(None, None, False), (0.1, None, False), (1e5, 60, False), (1e5, None, True)],
)
def test_auto_compiles_a_run_that_is_long_enough_to_repay_it(
    monkeypatch, as_on_a_gpu, kimg, seconds, compiles
):
    class OneStep(GANModule):
        def on_train_batch_end(self, *_):
            self.trainer.should_stop = True

    compiled = []
    monkeypatch.setattr(torch, "compile", lambda function, **_: compiled.append(function) or function)
    monkeypatch.setattr(fast_step, "seconds_of", lambda *_: 0.1)
    module = OneStep(*networks(), Hinge())
    module.acceleration, module.planned_kimg, module.planned_seconds = Acceleration(), kimg, seconds
    fit(module, -1, max_epochs=1)
    assert bool(compiled) == compiles


@pytest.mark.parametrize("option", ["cuda_graphs", "triton"])
def test_options_for_a_gpu_are_refused_on_the_cpu(option, tmp_path):
    with pytest.raises(UserError, match=f"trainer.{option} needs CUDA"):
        train(*tiny(), f"trainer.{option}=true", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
