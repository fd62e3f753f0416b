"""Projection in memory."""

import pytest
import torch
import torch.nn.functional as F

from formats.assembling import small_generator
from latent.subjects import KINDS, make_model
from projection.stand_in import SquaredError
from sgan_lightning import load, project
from sgan_lightning.errors import UserError
from sgan_lightning.images import to_float
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.latent import latents_of, render
from sgan_lightning.latent.projection.lbfgs import minimize
from sgan_lightning.latent.projection.projector import Projector, Thresholds, psnr
from sgan_lightning.latent.projection.search import ProjectionLoss, noise_penalty
from sgan_lightning.models import Model
from sgan_plugins.architectures.fast.generator import FastGenerator

pytestmark = pytest.mark.usefixtures("no_vgg")


def foreign(model, count=1):
    """Smooth pictures that the model never drew."""
    blobs = 255 * torch.rand(count, model.spec.channels, 4, 4)
    return F.interpolate(blobs, (model.spec.height, model.spec.width), mode="bilinear").byte()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("pggan", "third-party")])
def test_the_search_nears_a_models_own_image_and_leaves_the_model_alone(kind):
    model = make_model(kind)
    target, before = model.generate([5]), Model(model.generator).fingerprint
    (start,), (found,) = project(model, target, steps=0), project(model, target, steps=30)
    assert found.psnr > start.psnr + 5
    assert torch.equal(render(model, found.latent)[0], found.pixels)
    assert Model(model.generator).fingerprint == before
    assert not any(weight.grad is not None for weight in model.generator.parameters())
    assert (found.latent.ws == found.latent.ws[:, :1]).all()


def test_each_freedom_fits_closer():
    model = make_model()
    target = foreign(model)
    ladder = [{"fit_noise": False}, {}, {"space": "w+"}, {"space": "w+", "tune_steps": 20}]
    found = [project(model, target, steps=40, **options)[0] for options in ladder]
    assert [each.psnr for each in found] == sorted({each.psnr for each in found})
    assert not found[0].latent.noise and found[1].latent.noise


def test_an_image_does_not_depend_on_its_batch():
    model = make_model()
    targets = foreign(model, 3)
    together, (alone,) = project(model, targets, steps=6), project(model, targets[2:], steps=6)
    torch.testing.assert_close(together[2].latent.ws, alone.latent.ws, rtol=0, atol=1e-3)


def test_the_search_starts_from_the_generators_own_guess():
    model = make_model()
    w = latents_of(model, [5]).codes
    model.generator.encode = lambda images, labels: w
    torch.testing.assert_close(project(model, model.generate([5]), steps=0)[0].latent.codes, w)


def test_each_likely_class_gets_a_start():
    model = make_model("conditional")
    starts = Projector(model).neighbours.starts(to_float(foreign(model, 4)), 8)
    for labels in torch.stack([start.labels.argmax(1) for start in starts], 1).tolist():
        assert set(labels[: len(set(labels))]) == set(labels)


def test_lbfgs_solves_badly_scaled_problems_each_on_its_own():
    answers, scales = torch.randn(3, 20), torch.logspace(-2, 0, 20) * torch.tensor([[1], [100], [0]])
    found = minimize(lambda x: (scales * (x - answers).square()).sum(1), torch.zeros(3, 20), 60)
    torch.testing.assert_close(found, answers * (scales > 0), rtol=0, atol=1e-2)


def test_a_given_class_is_kept():
    model = make_model("conditional")
    assert project(model, foreign(model), steps=2, label="owl")[0].label == "owl"


def test_the_class_is_found():
    model = make_model("xl")
    found = project(model, model.generate(range(3)), steps=30)
    assert [each.label for each in found] == ["cat", "dog", "owl"]


def test_attribution_tells_own_images_from_others():
    model = make_model()
    targets = torch.cat([model.generate(range(3)), foreign(model, 3)])
    verdicts = [each.verdict for each in project(model, targets, steps=120, attribute=True)]
    assert verdicts == ["own"] * 3 + ["other"] * 3


def test_own_images_with_random_noise_are_not_called_foreign():
    """Their errors are log-normal, with a deviation of about 1."""
    errors = (torch.randn(200, 24) - 5).exp().tolist()
    verdicts = [
        Thresholds.from_references([1e-4] * 8 + row[:8]).verdict(own) for row in errors for own in row[8:]
    ]
    assert verdicts.count("other") < 0.02 * len(verdicts)


def test_one_failed_reference_does_not_let_real_images_pass():
    thresholds = Thresholds.from_references([0.001] * 7 + [0.014] + [0.003] * 8)
    assert (thresholds.verdict(0.0015), thresholds.verdict(0.009)) == ("own", "unclear")


def test_a_stroke_is_found_where_the_generator_clips_to_white():
    generator = FastGenerator(ImageSpec(1, 16, 16), z_dim=8, w_dim=16, channel_base=256, channel_max=16)
    generator.requires_grad_(False).eval().torgb.bias += 2
    target = torch.full((1, 1, 16, 16), 255, dtype=torch.uint8)
    target[..., 2:5, 2:5] = target[..., 11:14, 11:14] = 0
    (found,) = project(Model(generator), target, steps=100)
    assert all(found.pixels[0, at, at].float().mean() < 200 for at in (slice(2, 5), slice(11, 14)))


def test_the_penalty_spares_white_noise_and_not_pictures():
    white = torch.randn(64, 1, 32, 24)
    blurred = 3 * F.avg_pool2d(white, 3, 1, 1)
    blobs = 0.9 * white + 0.4 * F.interpolate(torch.randn(64, 1, 4, 3), (32, 24))
    assert noise_penalty(white).median() < 0.1
    for suspect in (blurred, blobs, 2 * white, white + 1):
        assert noise_penalty(suspect).median() > 10


@pytest.mark.parametrize(("size", "seen"), [((8, 8), (16, 16)), ((32, 16),) * 2, ((1024, 512), (256, 128))])
def test_lpips_sees_images_at_their_own_size_where_it_can(size, seen):
    loss = ProjectionLoss(SquaredError(None), torch.zeros(1, 1, *size))
    assert loss._target_features[0].shape[2:] == seen


def test_overshooting_pure_white_is_no_error():
    loss = ProjectionLoss(None, torch.tensor([1.0, -1, 1, 0.9]).view(4, 1, 1, 1))
    errors = loss.pixels(torch.tensor([2.0, -2, -2, 1.9]).view(4, 1, 1, 1))
    assert errors.tolist() == pytest.approx([0, 0, 9, 1])


def test_psnr():
    black = torch.zeros(1, 10, 10, dtype=torch.uint8)
    assert psnr(black, black + 51) == pytest.approx(13.979, abs=1e-3)
    assert psnr(black, black) == pytest.approx(68.131, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("pggan", {}, "no W space, which projection needs"),
        ("stylegan2", {"space": "z"}, "no space 'z'"),
        ("stylegan2", {"steps": -1}, "0 steps or more"),
        ("stylegan2", {"label": "cat"}, "unconditional"),
        ("stylegan2", {"attribute": True, "space": "w+"}, "plain W"),
        ("stylegan2", {"tune_steps": 1}, "up to 32 images"),
    ],
)
def test_mistakes(kind, options, message):
    model = make_model(kind)
    with pytest.raises(UserError, match=message):
        project(model, foreign(model, 33), **options)


def test_pixels_of_another_kind_are_refused():
    with pytest.raises(UserError, match="uint8 tensor of shape"):
        project(make_model(), torch.zeros(1, 3, 16, 16))


@pytest.mark.parametrize("name", ["sg2_cond.pkl", "sg3_r.pkl", "xl_superres.pkl", "rosinality.pt"])
def test_imported_models(shared, name):
    model = load(shared / "conformance" / name, "cpu")
    target = model.generate([5])
    assert project(model, target, steps=8)[0].psnr > project(model, target, steps=1)[0].psnr


def test_on_each_device_with_transparency(device):
    model = Model(small_generator(channels=4).to(device))
    (found,) = project(model, model.generate([5]), steps=4, tune_steps=2)
    assert torch.equal(render(found.model, found.latent)[0], found.pixels)
