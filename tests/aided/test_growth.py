"""How aided grows, and what it chooses for each machine."""

import pytest
import torch

from sgan_lightning import info, load, resume, testing, train
from sgan_lightning.interfaces import ImageSpec, Stage
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview
from sgan_plugins.architectures.aided.codes import CODE_DIM
from sgan_plugins.regularizers.reconstruction import Reconstruction
from small import assert_same_training, tiny

CNN = "discriminator.cnn={model: test_efficientnet, pretrained: false}"
GROWING = *tiny("aided"), CNN, "data.resolution=128", "variant.stage_kimg=0.008", "train.kimg=0.024"


def built(spec):
    return build_module(preview(*tiny("aided"), CNN).derive(spec, 32), spec)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(
        *GROWING,
        "train.checkpoint_every_kimg=0.004",
        "train.keep_latest=9",
        out=tmp_path_factory.mktemp("grown"),
    )


def test_info_says_how_far_a_model_has_grown(unbroken):
    assert info(unbroken.checkpoints[0])["training"]["still_growing_at"] == "32 px"
    assert "still_growing_at" not in info(unbroken)["training"]


@pytest.mark.parametrize("step", [2, 3, 4])
def test_a_run_resumes_exactly_in_any_stage(unbroken, step, tmp_path):
    (checkpoint,) = (path for path in unbroken.checkpoints if path.stem.endswith(f".{4 * step:03}"))
    model = load(checkpoint, "cpu")
    assert model.generator.is_growing and model.generate([0]).shape[2:] == (128, 128)
    assert_same_training(resume(unbroken.path, from_kimg=4 * step / 1000, out=tmp_path), unbroken)


def test_a_longer_run_follows_a_finished_one_at_full_size(tmp_path):
    settings = *tiny("aided"), "data.resolution=64"
    stages = train(*settings, "train.kimg=0.016", out=tmp_path).experiment.config["variant"]["stage_kimg"]
    longer = train(*settings, "train.kimg=0.032", out=tmp_path)
    assert longer.experiment.config["variant"]["stage_kimg"] == stages
    assert load(tmp_path, "cpu").about["kimg"] == 0.032


def test_a_new_block_joins_without_changing_the_picture():
    generator = built(ImageSpec(3, 128, 128)).average
    z, labels = torch.randn(2, generator.z_dim), torch.zeros(2, 0)
    generator.stage = Stage(32)
    before = generator(z, labels, noise="const")
    generator.stage = Stage(128)
    torch.testing.assert_close(generator(z, labels, noise="const"), before)


@pytest.mark.parametrize("shape", [(3, 256, 256), (1, 96, 160), (4, 128, 32), (3, 16, 256)])
def test_every_stage_of_every_shape_is_drawn_and_judged(shape):
    module = built(spec := ImageSpec(*shape))
    extras = {"codes": torch.randn(4, CODE_DIM)}
    z, labels = torch.randn(4, module.generator.z_dim), torch.zeros(4, 0)
    for resolution in module.growth.resolutions:
        module.generator.stage = module.discriminator.stage = Stage(resolution)
        fakes = module.generator.train()(z, labels)
        assert fakes.shape[2:] == spec.size_at(resolution)
        assert module.discriminator(fakes, labels, **extras).score.isfinite().all()


@pytest.mark.parametrize(("resolution", "views"), [(64, 0), (128, 1), (256, 1), (512, 2), (1024, 3)])
def test_the_cnn_judges_the_finest_detail_of_each_stage(resolution, views):
    discriminator = built(ImageSpec(1, 1024, 1024)).discriminator
    discriminator.stage = Stage(resolution)
    images = torch.randn(2, 1, resolution, resolution, requires_grad=True)
    logits = discriminator(images, torch.zeros(2, 0), codes=torch.randn(2, CODE_DIM)).logits
    assert sum(name.startswith("cnn") for name in logits) == views
    if views:
        (gradient,) = torch.autograd.grad(logits[f"cnn{resolution}"].square().sum(), images)
        assert gradient[0].count_nonzero() == min(resolution, 256) ** 2
        assert not torch.equal(gradient[..., ::2], gradient[..., 1::2])


def test_reconstruction_in_the_cnn_vanishes_only_for_a_copy():
    module, penalty = built(ImageSpec(3, 128, 128)), Reconstruction(content=0, tokens=0, pixels=0)
    reals, extras = torch.rand(4, 3, 128, 128) * 2 - 1, {"codes": torch.randn(4, CODE_DIM)}

    def distance(fakes):
        batch = testing.make_pass(penalty, module.generator, module.discriminator, reals=reals, extras=extras)
        batch.fakes = fakes
        return penalty(batch)

    assert distance(reals) == 0 < distance(reals / 2) < torch.inf


@pytest.mark.parametrize("side", [64, 256, 1024])
def test_a_gpu_gets_wider_networks_and_a_longer_run_and_both_reach_the_full_size(side):
    spec = ImageSpec(3, side, side)
    cpu, gpu = (
        preview("aided", f"trainer.accelerator={kind}").derive(spec, 1500) for kind in ("cpu", "cuda")
    )
    assert cpu.train.kimg < gpu.train.kimg
    assert cpu.config["generator"]["channel_base"] == 2048 <= gpu.config["generator"]["channel_base"]
    for each in (cpu, gpu):
        lengths = each.config["variant"]["stage_kimg"]["values"]
        assert max(lengths) == side and sum(lengths.values()) == pytest.approx(each.train.kimg, rel=0.01)


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_a_small_set_gets_a_run_too_short_to_learn_it_by_heart(kind):
    experiment = preview("aided", f"trainer.accelerator={kind}")
    assert [experiment.derive(ImageSpec(3, 256, 256), images).train.kimg for images in (10, 50)] == [4, 8]
