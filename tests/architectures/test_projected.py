import pickle
from copy import deepcopy
from dataclasses import replace

import pytest
import timm
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

from conformance import assert_matches
from sgan_lightning import train
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import weights
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.nn import full_precision, precision
from sgan_plugins.architectures.backbone import Backbone, BackboneSettings
from sgan_plugins.architectures.projected.critic import SpectralConv
from sgan_plugins.architectures.projected.discriminator import ProjectedDiscriminator, Projector
from sgan_plugins.regularizers.r1 import squared_gradient_norm
from small import tiny

RGB = ImageSpec(3, 16, 16)
CNN = BackboneSettings("test_efficientnet", size=16, taps=(0, 1), pretrained=False)
VIT = BackboneSettings("test_vit", size=64, taps=(0, 1), pretrained=False)


def small(spec=RGB, backbones=None, **settings):
    backbones = backbones or {"cnn": CNN, "vit": VIT}
    return ProjectedDiscriminator(spec, backbones=backbones, channel_base=64, augment=False, **settings)


def batch(spec, count=4):
    images = torch.rand(count, spec.channels, spec.height, spec.width) * 2 - 1
    return images, torch.eye(count, spec.num_classes)


def test_the_papers_backbones_give_the_papers_maps():
    names = {"cnn": "tf_efficientnet_lite0", "vit": "deit_base_distilled_patch16_224"}
    with torch.device("meta"):
        D = ProjectedDiscriminator(ImageSpec(3, 128, 128), backbones=names)
        logits = D(torch.zeros(2, 3, 128, 128), torch.zeros(2, 0)).logits
    cnn, vit = D.heads.cnn.projector, D.heads.vit.projector
    assert cnn.backbone.shapes == [(24, 56), (40, 28), (112, 14), (320, 7)]
    assert vit.backbone.taps == [2, 5, 8, 11]
    assert [len(mix[0].bias) for mix in vit.channel_mixing] == [96, 192, 384, 768]
    for name, head in D.heads.items():
        assert head.projector.shapes == [(64, 112), (64, 56), (128, 28), (256, 14)]
        assert [block.norm.num_features for block in head.critics[0].blocks] == [64, 128, 256, 512]
        assert logits[name].shape == (2, 4 * 4 * 4)


def test_scale_mixing_adds_enlarges_and_convolves_from_the_deepest_map_up():
    projector, (images, _) = Projector(Backbone(RGB, CNN), [4, 8]), batch(RGB)
    taps, below = projector.backbone(images), 0
    for level, actual in reversed(list(enumerate(projector(images)))):
        x = projector.channel_mixing[level](taps[level]) + below
        x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        below = projector.scale_mixing[level](x)
        assert_matches(actual, below)


def test_spectral_norm_brings_the_largest_singular_value_to_one():
    conv, basis = SpectralConv(6, 4, 1, down=False), torch.eye(6)[:, :, None, None]
    for _ in range(50):
        matrix = conv(basis).flatten(1)
    assert torch.linalg.matrix_norm(matrix, 2).item() == pytest.approx(1, abs=1e-3)


def test_backbones_stay_frozen_unsaved_and_in_evaluation_mode():
    D, (images, labels) = small().train().requires_grad_(True), batch(RGB)
    D(images, labels).score.sum().backward()
    for head in D.heads.values():
        network = head.projector.backbone.network
        assert not any(module.training for module in network.modules())
        assert not any(parameter.requires_grad for parameter in network.parameters())
    assert not any("backbone" in key for key in D.state_dict())
    assert all(".critics." in name and p.grad is not None for name, p in D.named_parameters())


def test_the_saved_state_holds_the_random_projections():
    D, other, inputs = small().eval(), small().eval(), batch(RGB)
    assert not torch.allclose(D(*inputs).score, other(*inputs).score)
    other.load_state_dict(D.state_dict())
    assert torch.equal(D(*inputs).score, other(*inputs).score)


@pytest.mark.parametrize("copy", [deepcopy, lambda network: pickle.loads(pickle.dumps(network))])
def test_a_copy_takes_its_own_backbones_to_another_type_and_device(copy, device):
    D, (images, labels) = small().eval(), batch(RGB)
    moved = copy(D).to(device, torch.float64)
    with full_precision():
        score = moved(images.to(device, torch.float64), labels.to(device)).score
    assert_matches(score.cpu(), D(images, labels).score)


def test_groups_make_the_verdict_independent_of_the_micro_batch():
    D, (images, labels) = small(group_size=2).eval(), batch(RGB)
    halves = [D(part, labels[:2]).score for part in images.split(2)]
    assert_matches(torch.cat(halves), D(images, labels).score)


@pytest.mark.parametrize("spec", [ImageSpec(1, 16, 16), ImageSpec(4, 16, 16), ImageSpec(3, 18, 26)])
def test_every_channel_is_judged(spec):
    images, labels = batch(spec)
    images[:, 3:] = -1  # what is fully transparent is judged too
    for logits in small(spec)(images.requires_grad_(), labels).logits.values():
        (gradient,) = torch.autograd.grad(logits[0].sum(), images)
        assert (gradient[0].abs().amax((1, 2)) > 0).all()


def test_labels_change_the_verdict():
    spec = ImageSpec(3, 16, 16, tuple("abcd"))
    D, (images, labels) = small(spec).eval(), batch(spec)
    assert (D(images, labels).score != D(images, labels.roll(1, 0)).score).all()


@pytest.mark.parametrize(
    "backbone", [VIT, BackboneSettings("mobilenetv3_small_050", 32, (0, 1), None, False)]
)
def test_r1_has_the_right_gradient_through_attention_and_hard_sigmoids(backbone):
    D, (images, labels) = small(backbones={"only": backbone}).double().eval(), batch(RGB)
    images, weight = images.double().requires_grad_(), D.heads.only.critics[0].blocks[0].norm.weight

    def penalty():
        return squared_gradient_norm(D(images, labels).score, images).sum()

    before = penalty()
    (gradient,) = torch.autograd.grad(before, weight)
    weight.data[0] += 1e-7
    assert (penalty() - before).item() / 1e-7 == pytest.approx(gradient[0].item(), rel=1e-3)


def test_attention_is_fused_unless_it_is_differentiated_twice(monkeypatch):
    backbone, images, fused = Backbone(RGB, VIT), batch(RGB)[0].requires_grad_(), []
    attend = F.scaled_dot_product_attention

    def watched(*arguments, **options):
        fused.append(torch.backends.cuda.flash_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", watched)
    once = torch.autograd.grad(backbone.embed(images).square().sum(), images)
    assert fused and all(fused)
    twice = torch.autograd.grad(backbone.embed(images).square().sum(), images, create_graph=True)
    assert not fused[-1]
    assert_matches(*twice, *once)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_it_uses_bfloat16_but_never_float16(monkeypatch, half):
    D, (images, labels), seen = small().eval(), batch(RGB), set()
    expected = D(images, labels).logits
    monkeypatch.setattr(precision, "half_dtype", lambda device: half)
    for head in D.heads.values():
        head.critics[0].blocks.register_forward_hook(lambda _, __, y: seen.add(y.dtype))
    judgement = D(images.requires_grad_(), labels)
    assert seen == {half if half == torch.bfloat16 else torch.float32}
    for name, logits in judgement.logits.items():
        assert logits.dtype == torch.float32
        assert_matches(logits, expected[name], 0.1)
    squared_gradient_norm(judgement.score, images).sum().backward()
    assert all(p.grad.isfinite().all() for p in D.parameters())


def test_local_weights_are_used_with_the_models_own_normalisation(tmp_path):
    network, (images, _) = timm.create_model(CNN.model).eval(), batch(RGB)
    save_file(network.state_dict(), path := tmp_path / "model.safetensors")
    mean, std = (torch.tensor(network.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    backbone = Backbone(RGB, replace(CNN, weights=str(path), pretrained=True))
    assert_matches(backbone.classify(images), network((images / 2 + 0.5 - mean) / std))


def test_a_failed_download_stops_the_run_and_says_how_to_supply_the_weights(monkeypatch, tmp_path):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(weights, "_in_cache", lambda origin: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UserError, match=r"could not be downloaded.*timm/efficientnet_b0.*`weights`"):
        train(*tiny()[:2], "discriminator.name=projected", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("backbone", "reason"),
    [
        ("resnet81", "not a pretrained timm model. Did you mean"),
        (replace(CNN, taps=(1, 9)), "must rise, from 0 to 4"),
        (replace(CNN, taps=None), "too small"),
        (replace(VIT, size=8), "`size`"),
        (None, "at least one"),
    ],
)
def test_unsuitable_backbones_are_refused(backbone, reason):
    with pytest.raises(UserError, match=reason):
        small(backbones={"only": backbone})


@pytest.mark.slow
def test_one_override_puts_it_under_stylegan2_ada(tmp_path):
    (row,) = train(*tiny()[:2], "discriminator.name=projected", "train.kimg=0.008", out=tmp_path).rows
    assert row["loss/r1"] > 0
    assert row["non_finite_steps"] == 0
