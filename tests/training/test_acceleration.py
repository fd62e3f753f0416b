from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from sgan_lightning import resume, train
from sgan_lightning.errors import UserError
from sgan_lightning.training import acceleration
from small import tiny, training_state

GRAPHS = ["trainer.cuda_graphs=true"]
COMPILE = ["trainer.compile=true"]


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()
    acceleration._compiled.cache_clear()
    yield
    acceleration._compiled.cache_clear()


def compile_with(monkeypatch, backend):
    """Traces whole graphs as the real option does, and generates no code."""
    counter = CompileCounterWithBackend(backend)
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter, fullgraph=True))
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


@pytest.mark.parametrize("option", ["cuda_graphs", "triton"])
def test_options_for_a_gpu_are_refused_on_the_cpu(option, tmp_path):
    with pytest.raises(UserError, match=f"trainer.{option} needs CUDA"):
        train(*tiny(), f"trainer.{option}=true", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("stylegan2-ada", COMPILE),
        ("stylegan2-ada", [*GRAPHS, "train.batch=8", "train.micro_batch=4"]),
        ("stylegan2-ada", COMPILE + GRAPHS),
        ("stylegan3-t", ["trainer.triton=true"]),
        ("stylegan3-t", [*COMPILE, *GRAPHS, "trainer.triton=true"]),
    ],
    ids=["compile", "graphs", "both", "triton", "all"],
)
def test_each_option_trains_on_a_gpu(recipe, options, tmp_path):
    run = train(*tiny(recipe), "trainer.accelerator=cuda", *options, "train.kimg=0.064", out=tmp_path)
    plain = [f"trainer.{option}=false" for option in ("compile", "cuda_graphs", "triton")]
    assert resume(run, *plain, "train.kimg=0.080").rows[-1]["non_finite_steps"] == 0
    assert run.load("cuda").generate(range(2)).float().std() > 0
