from importlib.util import find_spec

import pytest
import torch

from sgan_lightning import load, train
from sgan_lightning.interfaces import Clock, ImageSpec, value_at
from sgan_lightning.models import export
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview

TINY = {
    "data": {"source": "sample", "resolution": 16, "max_images": 20},
    "generator": {"channel_max": 8},
    "discriminator": {"channel_max": 8},
    "metrics": None,
    "train": {"batch": 4, "kimg": 0.012},
    "trainer": {"accelerator": "cpu"},
    "wandb": {"mode": "disabled"},
}
# The paper's hyperparameters: classes, millions of parameters in G and D, burn-in, γ, half-life and p.
PUBLISHED = {
    "cifar10": (10, 20.78, 21.28, 20_000, 0.05, 5000, 0.55),
    "ffhq64": (0, 22.43, 22.38, 20_000, 2, 500, 0.3),
    "ffhq256": (0, 23.06, 23.01, 20_000, 150, 500, 0.3),
    "imagenet32": (1000, 82.91, 86.55, 200_000, 0.5, 50_000, 0.5),
    "imagenet64": (1000, 103.57, 107.21, 200_000, 1, 50_000, 0.4),
}


def millions(network):
    return round(sum(parameter.numel() for parameter in network.parameters()) / 1e6, 2)


@pytest.mark.parametrize("name", PUBLISHED)
def test_paper_configs_have_the_published_sizes_and_schedules(name):
    classes, generator, discriminator, burn_in, gamma, half_life, p = PUBLISHED[name]
    experiment = preview(f"paper/r3gan-{name}")
    side = experiment.data.resolution
    assert experiment.data.conditional == bool(classes)
    with torch.device("meta"):
        module = build_module(experiment, ImageSpec(3, side, side, tuple(map(str, range(classes)))))
    assert (millions(module.generator), millions(module.discriminator)) == (generator, discriminator)
    assert [(phase.name, phase.fresh_reals) for phase in module.phases] == [
        ("discriminator", True),
        ("generator", True),
    ]

    schedules = [
        (module.generator_lr, 2e-4, 5e-5),
        (module.discriminator_lr, 2e-4, 5e-5),
        (module.beta2, 0.9, 0.99),
        (module.regularizers["r1_r2"].gamma, gamma, gamma / 10),
        (module.ema_half_life_kimg, 0, half_life),
        (module.augmentations["ada"].p, 0, p),
    ]
    for schedule, start, end in schedules:
        for progress, share in ((0, 0), (1 / 3, 1 / 4), (1, 1), (2, 1)):  # of a half cosine
            clock = Clock(images=round(1000 * burn_in * progress))
            assert value_at(schedule, clock) == pytest.approx(start + share * (end - start))


def test_the_recipe_trains_with_a_gamma_fitted_to_the_data(tmp_path):
    run = train("r3gan", TINY, out=tmp_path / "run")
    assert run.rows[-1]["loss/r1_r2"] > 0
    assert run.rows[-1]["non_finite_steps"] == 0
    assert load(run, "cpu").generate(range(2)).shape == (2, 1, 16, 16)
    gamma = preview("r3gan", "data.resolution=64").config["regularizers"]["r1_r2"]["gamma"]
    assert gamma["values"] == {0: 2, 20_000: 0.2}


def test_an_official_snapshot_can_be_fine_tuned(conformance, tmp_path):
    official = conformance / "r3gan.pkl"
    run = train("r3gan", TINY, f"train.init_from={official}", "data.conditional=true", out=tmp_path / "run")
    before, after = load(official, "cpu").generator.basis, load(run, "cpu").generator.basis
    assert 0 < (after - before).abs().max() < 1e-3


@pytest.mark.skipif(not find_spec("onnxruntime"), reason="needs sgan-lightning[onnx]")
def test_onnx_takes_any_batch_size(conformance, tmp_path):
    import onnxruntime

    model, path = load(conformance / "r3gan.pkl", "cpu"), tmp_path / "model.onnx"
    export(conformance / "r3gan.pkl", "onnx", path)
    z, labels = model.latents(range(5)), model.labels(range(5))
    inputs = {"z": z.numpy(), "class": labels.argmax(1).numpy()}
    (images,) = onnxruntime.InferenceSession(path).run(None, inputs)
    torch.testing.assert_close(torch.from_numpy(images), model.forward(z, labels), rtol=1e-4, atol=1e-4)
