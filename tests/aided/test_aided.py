"""The recipe aided, on a small random trunk."""

import subprocess
from pathlib import Path

import pytest
import torch
from lightning import Trainer
from safetensors.torch import load_file

from sgan_lightning import load, resume, testing, train
from sgan_lightning.data import open_images
from sgan_lightning.data.module import ImageDataModule
from sgan_lightning.errors import UserError
from sgan_lightning.images import to_float
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview
from sgan_lightning.sweeps.planning import Design
from sgan_lightning.training import Batch
from sgan_plugins.architectures.aided import cache
from sgan_plugins.architectures.aided.codes import CODE_DIM, MIRRORED
from sgan_plugins.architectures.aided.discriminator import AidedDiscriminator
from sgan_plugins.architectures.aided.generator import AidedGenerator
from sgan_plugins.architectures.aided.mixture import _drop_near_copies
from sgan_plugins.architectures.aided.trunk import DINOV2
from sgan_plugins.architectures.backbone import BackboneSettings
from sgan_plugins.augmentations.paired import DRAWS, PairedAugment
from sgan_plugins.regularizers.overflow import Overflow
from sgan_plugins.regularizers.reconstruction import Reconstruction
from small import QUIET, SGAN, fit, tiny, training_state

TRUNK = BackboneSettings("test_vit", size=32, taps=(0,), pretrained=False)
SPEC = ImageSpec(3, 16, 16)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(*tiny("aided"), out=tmp_path_factory.mktemp("aided"))


def networks(spec=SPEC):
    generator = AidedGenerator(
        spec, encoder=TRUNK, pose=True, channel_base=64, channel_max=8, mapping_width=8
    )
    return generator, AidedDiscriminator(spec, trunk=TRUNK, width=8, group_size=2, bfloat16=False)


def own_styles(run):
    generator, images = load(run.path, "cpu").generator, open_images(run.experiment.data)
    pixels, labels = images.read(range(len(images)))
    return generator.encode(to_float(pixels), labels), generator.encode(to_float(pixels.flip(3)), labels)


def test_encoding_gives_the_codes_that_the_mixture_was_fitted_to(run):
    mixture = load(run.path, "cpu").generator.mixture
    codes = own_styles(run)[0][:, -CODE_DIM:]
    codes = codes[_drop_near_copies(codes)[0]]
    torch.testing.assert_close(codes.mean(0), mixture.log_weights.exp() @ mixture.means, atol=0.05, rtol=0)


def test_mirror_images_are_marked_in_training_and_never_drawn(tmp_path):
    experiment = preview(*tiny("aided"), "variant.redraw=0.5")
    data = ImageDataModule(open_images(experiment.data), batch=4)
    module = build_module(experiment.derive(data.images.spec, 22), data.images.spec)
    Trainer(max_steps=1, logger=False, enable_checkpointing=False, **QUIET).fit(module, data)
    extras = {"index": torch.arange(4), "mirrored": torch.tensor([True, False, False, True])}
    batch = module.prepare(Batch(torch.zeros(4, 1, 16, 16), torch.zeros(4, 0), extras))
    assert batch.extras["codes"][:, 0].tolist() == [MIRRORED, 0, 0, MIRRORED]
    w = module.average.map(torch.randn(500, module.average.z_dim), torch.zeros(500, 0))
    assert w[:, -CODE_DIM].abs().max() < MIRRORED / 10


def test_a_branch_fits_the_mixture_to_its_own_cluster_size(run, tmp_path):
    branch = resume(run.path, "variant.cluster_size=100", "train.kimg=0.028", out=tmp_path)
    clusters = [
        (load(each.path, "cpu").generator.mixture.log_weights.exp() > 0).sum() for each in (run, branch)
    ]
    assert clusters[0] > 1 == clusters[1]


def test_no_file_holds_an_images_code(run):
    codes = torch.cat(own_styles(run))[:, -CODE_DIM:]
    saved = [*load_file(run.path / "model.safetensors").values(), *training_state(run)["weights"].values()]
    rows = torch.cat([x.reshape(-1, CODE_DIM) for x in saved if x.shape[-1:] == (CODE_DIM,)])
    assert torch.cdist(codes, rows).min() > 1


def test_full_truncation_leaves_one_picture_for_each_cluster(run):
    model = load(run.path, "cpu")
    clusters = (model.generator.mixture.log_weights.exp() > 0).sum()
    assert 1 < clusters == len(model.generate(range(64), psi=0).unique(dim=0))


def test_codes_are_computed_once(run, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_compute", lambda *_: pytest.fail("The cache was not used."))
    train(*tiny("aided"), "seed=1", "train.kimg=0.004", out=tmp_path)


def test_fine_tuning_fits_the_mixture_to_the_new_images(run, tmp_path):
    settings = "data.max_images=9", "train.kimg=0.004", f"train.init_from={run.path}"
    weights = load(train(*tiny("aided"), *settings, out=tmp_path).path, "cpu").generator.mixture.log_weights
    members = weights.exp() * 9
    torch.testing.assert_close(members, members.round())
    assert not torch.equal(weights, load(run.path, "cpu").generator.mixture.log_weights)


@pytest.mark.parametrize("data", ["data.resolution=[16,32]", "data.conditional=true", "data.mirror=false"])
def test_other_kinds_of_set(data, tmp_path):
    model = load(train(*tiny("aided"), data, "train.kimg=0.008", out=tmp_path).path, "cpu")
    assert len(model.generate(range(4)).unique(dim=0)) == 4


@pytest.mark.slow
def test_two_ranks(tmp_path):
    command = [*SGAN, "train", *tiny("aided"), "trainer.devices=2", "--out", str(tmp_path)]
    subprocess.run(command, check=True, capture_output=True)
    assert load(tmp_path, "cpu").generator.mixture.log_weights.exp().sum() == pytest.approx(1)


def test_a_plain_data_loader_is_refused():
    module = build_module(preview(*tiny("aided")).derive(spec := ImageSpec(1, 8, 8), 32), spec)
    with pytest.raises(UserError, match="ImageDataModule"):
        fit(module, 1)


def test_detail_that_resizing_hides_is_judged_on_a_crop():
    discriminator = networks(ImageSpec(1, 128, 128))[1]
    blank = torch.zeros(2, 1, 128, 128)
    stripes = blank + torch.arange(128) % 2 - 0.5
    change = [
        (a - b).abs().mean() for a, b in zip(*map(discriminator.extract, (blank, stripes)), strict=True)
    ]
    assert min(change[2:]) > 20 * max(change[:2])
    testing.check_discriminator(discriminator, {"codes": torch.randn(4, CODE_DIM)})


@pytest.mark.parametrize("term", ["content", "tokens", "pixels"])
def test_reconstruction_vanishes_only_for_a_copy_under_the_same_augmentation(term):
    torch.manual_seed(0)
    penalty = Reconstruction(**{"content": 0, "tokens": 0, "pixels": 0} | {term: 1})

    def distance(change):
        extras = {"codes": torch.randn(4, CODE_DIM), "draws": torch.rand(4, DRAWS)}
        reals = torch.rand(4, 3, 16, 16) * 2 - 1
        options = {"reals": reals, "augmentations": {"paired": PairedAugment()}, "extras": extras}
        batch = testing.make_pass(penalty, *networks(), **options)
        batch.fakes = change(reals)
        return penalty(batch)

    assert distance(torch.clone) < 1e-5 and distance(torch.neg) > 0.01


def test_overflow_counts_only_what_lies_beyond_the_range():
    batch = testing.make_pass(penalty := Overflow(weight=2))
    batch.fakes = torch.tensor([-3.0, -1, 0.5, 2])
    assert penalty(batch) == 2 * (4 + 1) / 4


def test_the_sweep_of_ablations_is_valid():
    assert len(Design([Path(__file__).parents[2] / "docs/sweeps/aided.yaml"], {}).jobs(Path("study"))) == 9


def test_a_missing_trunk_names_the_setting_to_give_it_in(tmp_path):
    with pytest.raises(UserError, match=r"Fetch timm/.*discriminator\.trunk\.weights"):
        AidedDiscriminator(SPEC, trunk=BackboneSettings(DINOV2, weights=str(tmp_path / "absent")))
