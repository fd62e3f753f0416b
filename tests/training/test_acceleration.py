import shutil
from contextlib import ExitStack
from copy import deepcopy

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend as Counting

from sgan_lightning import resume, train
from sgan_lightning.errors import UserError
from sgan_lightning.graphs import call_compiled, call_eagerly
from sgan_lightning.testing import Taped
from sgan_lightning.training import Acceleration, GANModule
from sgan_lightning.training.speed import fast_step
from sgan_plugins.losses import Hinge
from small import fit, networks, tiny, training_state

COMPILE = ["trainer.compile=true"]


@pytest.fixture
def compile_with():
    """Choose the backend behind the real `torch.compile`, and count the graphs that it gets."""
    torch.compiler.reset()

    def choose(backend):
        stances.enter_context(torch.compiler.set_stance(force_backend=(graphs := Counting(backend))))
        return graphs

    with ExitStack() as stances, torch._dynamo.error_on_graph_break(True):
        yield choose
    torch.compiler.reset()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_inductor_takes_our_options_and_draws_the_eager_random_numbers():
    def noisy(network, x):
        return network(x) + torch.randn_like(x)

    network, x, results = torch.nn.Tanh(), torch.randn(64), []
    for call in (call_eagerly, call_compiled):
        torch.manual_seed(0)
        results.append(call(noisy, network, x))
    torch.testing.assert_close(*results)


def test_a_run_may_be_compiled_for_a_part_of_its_length(compile_with, tmp_path):
    """Path length and R1 would raise if they went through this backend, which has no second derivative."""
    arguments = [*tiny(), "data.resolution=8", "train.kimg=0.024"]
    eager = train(*arguments, out=tmp_path / "eager")
    graphs = compile_with("aot_eager")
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
def test_graphs_are_made_once_after_growth_ends(compile_with, tmp_path, recipe, changes, count):
    eager = train(*tiny(recipe), *changes, out=tmp_path / "eager")
    graphs = compile_with("eager")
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
    return lambda *given: [1.02 * result for result in graph(*given)]


def overflowing_code(graph, inputs):
    return lambda *given: [torch.inf * result for result in graph(*given)]


@pytest.mark.parametrize(
    ("backend", "cause"),
    [(no_compiler, "C compiler"), (wrong_code, "is off by"), (overflowing_code, "not finite")],
)
def test_a_compiler_that_fails_costs_one_line(monkeypatch, compile_with, capsys, as_on_a_gpu, backend, cause):
    monkeypatch.setattr(fast_step, "COMPILE_FROM_SECONDS", 0)
    compile_with(backend)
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
    monkeypatch, compile_with, as_on_a_gpu, kimg, seconds, compiles
):
    class OneStep(GANModule):
        def on_train_batch_end(self, *_):
            self.trainer.should_stop = True

    graphs = compile_with("eager")
    monkeypatch.setattr(fast_step, "seconds_of", lambda *_: 0.1)
    module = OneStep(*networks(size=4), Hinge())
    module.acceleration, module.planned_kimg, module.planned_seconds = Acceleration(), kimg, seconds
    fit(module, -1, torch.rand(4, 1, 4, 4) * 2 - 1, max_epochs=1)
    assert bool(graphs.frame_count) == compiles


@pytest.mark.parametrize("option", ["cuda_graphs", "triton"])
def test_options_for_a_gpu_are_refused_on_the_cpu(option, tmp_path):
    with pytest.raises(UserError, match=f"trainer.{option} needs CUDA"):
        train(*tiny(), f"trainer.{option}=true", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
