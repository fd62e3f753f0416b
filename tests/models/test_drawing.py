"""The route that drawing takes on a GPU, with a tape in place of each CUDA graph."""

from functools import partial

import pytest
import torch
from PIL import Image

from evaluation.toys import on_quarters
from evaluation.toys import write_images as write_folder
from latent.subjects import KINDS, make_model
from sgan_lightning import graphs, interpolate
from sgan_lightning.data import DataSettings, open_images
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import Evaluator
from sgan_lightning.latent import latents_of, render
from sgan_lightning.models import Model, drawing, load, write_images
from sgan_lightning.models.latents import with_noise
from sgan_lightning.nn import precision
from sgan_lightning.testing.tape import TapeRecorder
from sgan_plugins.metrics.frechet import FID


@pytest.fixture
def replays(monkeypatch):
    """Makes the CPU pass for a GPU, and lists the replays."""
    counted = []

    class Counting(TapeRecorder):
        def record(self, function):
            replay, result = super().record(function)
            return lambda: counted.append(replay()), result

    monkeypatch.setattr(drawing, "half_dtype", lambda device: torch.bfloat16)
    monkeypatch.setattr(drawing, "CudaRecorder", Counting)
    monkeypatch.setattr(drawing, "CAPTURE_BATCHES", 3)
    return counted


@pytest.mark.parametrize("kind", KINDS)
def test_a_long_job_replays_the_pictures_that_a_short_one_draws(kind, replays, capsys):
    model = make_model(kind)
    short = model.generate([40, 3])
    assert not replays
    assert torch.equal(model.generate(range(48))[[40, 3]], short)
    assert len(replays) == 1 + 3 and "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize("noise", ["random", "none,fine=random"])
def test_replayed_noise_follows_each_seed(noise, replays):
    model = make_model()
    assert torch.equal(
        model.generate(range(4), noise=noise), model.generate(range(4), noise=noise, precision="full")
    )
    assert len(replays) == 1 + 4


def test_a_replay_takes_each_batchs_own_noise_maps_and_a_short_batch_is_drawn_plainly(replays):
    model = make_model()
    latents = with_noise(model, latents_of(model, range(50)), "random", 0)
    assert torch.equal(render(model, latents), render(load(model, precision="full"), latents))
    assert len(replays) == 1 + 3


def test_a_graph_that_froze_its_input_is_found_out(replays, capsys):
    model = make_model("pggan")
    forward = model.generator.forward
    model.generator.forward = lambda z, labels: forward(torch.from_numpy(z.numpy().copy()), labels)
    assert torch.equal(model.generate(range(48)), model.generate(range(48), precision="full"))
    assert "without a CUDA graph" in capsys.readouterr().err and len(replays) == 1


@pytest.mark.parametrize("error", [0, 0.01])
def test_only_a_long_video_is_compiled_and_only_if_that_is_accurate(
    replays, monkeypatch, tmp_path, capsys, error
):
    calls = []

    def compiled(*arguments):
        calls.append(1)
        return graphs.call_eagerly(*arguments) * (1 + error)

    monkeypatch.setattr(drawing, "call_compiled", compiled)
    film = partial(interpolate, model := make_model(), seconds=2)
    film(out=tmp_path / "plain")
    monkeypatch.setattr(drawing, "COMPILE_SECONDS", 0)
    model.generate(range(48))
    assert not calls
    film(out=tmp_path / "compiled")
    assert calls and ("without compiling" in capsys.readouterr().err) == bool(error)
    first, second = (
        [path.read_bytes() for path in sorted(folder.iterdir())] for folder in tmp_path.iterdir()
    )
    assert first == second


@pytest.mark.slow
def test_the_compiler_takes_a_real_generator(replays):
    model = make_model()
    ws = latents_of(model, [0]).ws
    compiled = drawing.synthesize(model.generator, ws, "const", {}, graphs.call_compiled)
    torch.testing.assert_close(compiled, model.synthesize(ws), rtol=1e-3, atol=1e-3)


def test_half_precision_is_given_up_if_it_spoils_the_images(replays, capsys):
    model = make_model()
    synthesize = model.generator.synthesize
    model.generator.synthesize = lambda *given, **named: (
        synthesize(*given, **named) * (1 if precision._full.value else torch.nan)
    )
    assert model.dtype == "float32" and "draws in float32" in capsys.readouterr().err
    assert model.generate([0]).float().std() > 0


def test_a_picture_records_half_precision_and_is_not_mixed_with_full(replays, tmp_path):
    write_images(model := make_model(), tmp_path, [0])
    assert Image.open(tmp_path / "seed0000.png").text["precision"] == "bfloat16"
    with pytest.raises(UserError, match="precision bfloat16, not float32"):
        write_images(model, tmp_path, [0], precision="full")


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_on_a_gpu_a_seeds_picture_does_not_depend_on_the_job(kind, capsys):
    model = Model(make_model(kind).generator.cuda())
    many = model.generate(range(2048))
    assert torch.equal(many[[2000, 3]], model.generate([2000, 3]))
    assert (many[:64].float() - model.generate(range(64), precision="full")).abs().mean() < 2
    assert "Warning" not in capsys.readouterr().err


def test_scores_replay_the_same_images_and_record_the_precision(replays, tmp_path):
    reals = open_images(
        DataSettings(source=write_folder(tmp_path / "reals", make_model().generate(range(20))), resolution=16)
    )
    generator, metrics = make_model().generator, {"fid": on_quarters(FID(samples=200))}
    half, full = (
        Evaluator(metrics, reals, device="cpu", precision=each).score(generator)["fid"]
        for each in ("auto", "full")
    )
    assert half.value == full.value and len(replays) == 2 + 4  # one to check, and one to time
    assert (half.protocol["precision"], full.protocol["precision"]) == ("bfloat16", "float32")
