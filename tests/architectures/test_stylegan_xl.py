import re
from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from torch.utils.data import DataLoader, TensorDataset

from conformance import assert_matches, read_vectors
from sgan_lightning import load, resume, train
from sgan_lightning.data.module import ImageDataModule
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, ImageSpec, Stage
from sgan_lightning.models import Model, read_snapshot, restore
from sgan_lightning.nn import full_precision
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview
from sgan_lightning.training.phases import due
from sgan_plugins.architectures.backbone import Backbone, BackboneSettings
from sgan_plugins.architectures.stylegan3.layers import StyledLayer
from sgan_plugins.architectures.stylegan_xl.generator import StyleGANXLGenerator
from sgan_plugins.regularizers.guidance import ClassifierGuidance
from sgan_plugins.variants.stylegan_xl import StyleGANXL
from small import assert_same_training, tiny

SPEC = ImageSpec(1, 16, 16, ("a", "b", "c"))
NARROW = {"z_dim": 8, "w_dim": 8, "channel_base": 64, "channel_max": 8, "margin": 1}
CNN = BackboneSettings("test_efficientnet", size=16, taps=(1,), pretrained=False)
GUIDED = "regularizers.guidance={backbone: {model: test_vit, size: 16, pretrained: false}}"


def official_key(key):
    """The official files hold one stage, so their keys need not say which."""
    return re.sub(r"^synthesis\.to\d+\.", "synthesis.", key)


@pytest.fixture(params=["xl_stem", "xl_superres"])
def official(request, shared, device):
    snapshot = read_snapshot(shared / "conformance" / f"{request.param}.pkl")
    vectors, metadata = read_vectors(shared, request.param, device)
    G = restore("generators", snapshot.generator, snapshot.spec).to(device).requires_grad_(False)
    with full_precision():
        yield G, vectors, metadata["params"]


def test_official_styles_and_images(official):
    G, v, params = official
    assert_matches(Model(G).styles(v["z"], v["c"]), v["ws"])
    assert_matches(Model(G).styles(v["z"], v["c"], params["psi"], params["cutoff"]), v["ws_trunc"])
    for ws, image in (("ws", "img"), ("ws_trunc", "img_trunc"), ("ws_mixed", "img_mixed")):
        assert_matches(G.synthesize(v[ws]), v[image])
    for name in ("transform", "transform_zoom"):
        G.input_transform.copy_(v[name])
        assert_matches(G.synthesize(v["ws"][:1]), v[f"img_{name}"])


def test_official_layer_names_and_activations(official):
    (G, v, _), seen = official, {}
    for name, layer in G.named_modules():
        if isinstance(layer, StyledLayer) or layer is G.synthesis.input:
            key = f"act.{official_key(name)}"
            layer.register_forward_hook(lambda _, __, y, key=key: seen.update({key: y[0, :2]}))
    G.synthesize(v["ws"][:1])
    assert seen.keys() == {key for key in v if key.startswith("act.")}
    for key, y in seen.items():
        assert_matches(y, v[key])


def test_the_paper_config_has_the_papers_depths_and_schedules():
    with torch.device("meta"):
        spec = ImageSpec(3, 256, 256, tuple(map(str, range(1000))))
        module = build_module(preview("paper/stylegan-xl-imagenet-256"), spec)
    routes = module.generator.routes
    assert {side: len(route) for side, route in routes.items()} == {16: 11, 32: 16, 64: 21, 128: 26, 256: 31}
    assert (routes[16][0], routes[16][-1]) == ("L0_36_1024", "to16.L10_16_3")

    def at(kimg):
        stage = module.stage_at(1000 * kimg)
        clock = Clock(1000 * kimg, 0, 2048, stage.resolution, stage.kimg)
        terms = [name for phase in due(module.phases, clock) for name in phase.terms if name != phase.player]
        return terms, module.augmentations["blur"].sigma_at(clock), module.average_decay(clock) > 0

    assert at(0) == at(10_000) == ([], 2, False)
    assert at(150) == at(10_150) == ([], 1, True)
    assert at(1000) == (["path_length"], 0, True)
    assert at(11_000) == ([], 0, True)
    assert at(21_000) == (["guidance"], 0, True)


def test_each_stage_equals_a_generator_built_for_it_alone():
    settings = NARROW | {"stem_resolution": 4, "layers": 3, "head_layers": 4}
    whole, z, labels = StyleGANXLGenerator(SPEC, **settings), torch.randn(3, 8), torch.eye(3)
    assert whole.resolutions == [4, 8, 16]
    for side in whole.resolutions:
        whole.stage = Stage(side)
        alone = StyleGANXLGenerator(ImageSpec(1, side, side, SPEC.classes), **settings, first_stage=side)
        assert not alone.load_state_dict(whole.state_dict(), strict=False).missing_keys
        images = alone(z, labels)
        images.sum().backward()
        assert all(parameter.grad is not None for parameter in alone.parameters())
        assert whole.active_ws == alone.num_ws
        assert torch.equal(whole.train()(z, labels), images)
        assert torch.equal(whole.eval()(z, labels), F.interpolate(images, 16))


def test_heads_may_skip_resolutions_but_must_reach_the_images():
    settings = NARROW | {"stem_resolution": 4, "layers": 3}
    assert StyleGANXLGenerator(SPEC, **settings, head_layers={16: 4}).resolutions == [4, 16]
    with pytest.raises(UserError, match="end at the images' 16"):
        StyleGANXLGenerator(SPEC, **settings, head_layers={8: 4})


def test_each_sample_moves_its_own_classs_centre():
    G, labels = StyleGANXLGenerator(SPEC, **NARROW, layers=3, w_avg_beta=0.5), torch.eye(3)[[0, 0, 2]]
    w = G.map(torch.randn(1, 8).expand(3, -1), labels, track=True)
    assert_matches(G.w_centre(torch.eye(3)), w * torch.tensor([[0.75], [0], [0.5]]))


def fit(module, data, steps, **hooks):
    callbacks = [LambdaCallback(**hooks)]
    Trainer(accelerator="cpu", max_steps=steps, barebones=True, callbacks=callbacks).fit(module, data)


def tiny_module(*overrides):
    data = ImageDataModule("sample", batch=4, resolution=16, conditional=True, max_images=40)
    return build_module(preview(*tiny("stylegan-xl"), *overrides), data.spec), data


@pytest.mark.parametrize("freeze_input", [False, True])
def test_a_stage_builds_on_the_frozen_average_against_a_new_discriminator(freeze_input):
    module, data = tiny_module(f"variant.freeze_input={freeze_input}", "variant.ema_rampup=null")
    states = []
    fit(module, data, 5, on_train_batch_end=lambda *_: states.append(deepcopy(module.state_dict())))
    stem, last = states[2], states[-1]
    kept = ("mapping", "synthesis.L0", *["synthesis.input"] * freeze_input, "synthesis.to8")
    for name, parameter in module.generator.named_parameters():
        assert torch.equal(parameter, stem[f"average.{name}"]) == name.startswith(kept), name
    assert not torch.equal(stem["generator.mapping.fc0.weight"], stem["average.mapping.fc0.weight"])

    projection = "discriminator.heads.cnn.projector.scale_mixing.0.weight"
    assert torch.equal(states[0][projection], stem[projection])
    assert not torch.equal(stem[projection], last[projection])
    for optimizer in module.trainer.optimizers:
        assert {int(state["step"]) for state in optimizer.state.values()} == {2}


def test_the_new_discriminator_does_not_depend_on_a_ranks_random_numbers():
    states = []
    for rank in range(2):
        module, _ = tiny_module()
        module.trainer = SimpleNamespace(optimizers=[])
        torch.manual_seed(rank)
        module.on_stage_change(Stage(8), Stage(16))
        states.append(module.discriminator.state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_class_embeddings_start_from_the_mean_features_of_each_class():
    still = ["variant.generator_lr=0", "variant.discriminator_lr=0", "variant.embedding_images=40"]
    width = Backbone(SPEC, CNN).shapes[-1][0]
    module, data = tiny_module(
        *still, f"generator.embedding_dim={width}", f"discriminator.embedding_dim={width}"
    )
    fit(module, data, 1)
    pixels, labels = data.images.read(range(40))
    features = Backbone(data.spec, CNN).embed(pixels / 127.5 - 1)
    present = labels.sum(0) > 0
    means = (labels.T @ features / labels.sum(0)[:, None])[present]
    means = torch.cat([means, features.mean(0).expand(int((~present).sum()), -1)])
    expected = F.normalize(means - means.mean(0))[: int(present.sum())] * width**0.5
    for table in (module.generator.class_table, module.average.class_table, module.discriminator.embed):
        assert_matches(table.weight[present], expected)


def test_with_a_plain_loader_the_user_is_told_how_to_compute_embeddings(capsys):
    module, data = tiny_module("variant.generator_lr=0")
    loader = DataLoader(TensorDataset(*data.images.read(range(8))), 4)
    fit(deepcopy(module), loader, 1)
    assert "embed_classes" in "".join(capsys.readouterr())
    module.embed_classes(loader)
    computed = module.generator.class_table.weight.clone()
    fit(module, loader, 1)
    assert "embed_classes" not in "".join(capsys.readouterr())
    assert torch.equal(module.generator.class_table.weight, computed)


def test_a_guided_run_resumes_exactly_and_embeds_its_classes_once(tmp_path, monkeypatch):
    arguments = [*tiny("stylegan-xl"), "data.conditional=true", GUIDED, "train.kimg=0.02"]
    whole = train(*arguments, out=tmp_path / "whole")
    assert whole.rows[-1]["loss/guidance"] > 0
    broken = train(*arguments, "train.kimg=0.012", out=tmp_path / "broken")
    monkeypatch.delattr(StyleGANXL, "embed_classes")
    for kimg in (0.016, 0.02):
        resume(broken, f"train.kimg={kimg}")
    assert_same_training(whole, broken)
    train(*arguments, f"train.init_from={whole.path}", "train.kimg=0.004", out=tmp_path / "tuned")

    monkeypatch.delattr(Backbone, "__init__")  # sampling needs no backbone
    assert load(whole, "cpu").generate([0]).shape == (1, 1, 16, 16)


def test_a_trained_stem_grows_on_to_larger_images(tmp_path):
    stem = train(*tiny("stylegan-xl"), "data.resolution=8", "train.kimg=0.004", out=tmp_path / "stem")
    onwards = [f"train.init_from={stem.path}", "variant.stage_kimg=0", "train.kimg=0.004"]
    grown = train(*tiny("stylegan-xl"), *onwards, out=tmp_path / "grown")
    before, after = (load(run, "cpu").generator for run in (stem, grown))
    assert after.stage.resolution == 16
    assert torch.equal(before.mapping.fc0.weight, after.mapping.fc0.weight)


def test_the_fitted_classifier_learns_from_reals_and_guides_the_fakes():
    guidance, labels = ClassifierGuidance(SPEC, backbone=CNN, weight=2), torch.eye(3)
    reals = torch.randn(3, 1, 16, 16) * torch.tensor([0.1, 1, 0.5]).view(3, 1, 1, 1) + torch.randn(3, 1, 1, 1)
    optimizer = torch.optim.Adam(guidance.parameters(), 0.5)

    def term(fakes):
        return guidance(SimpleNamespace(clock=Clock(), reals=reals, fakes=fakes, labels=labels))

    assert term(reals).item() == pytest.approx(2 * torch.tensor(3).log())
    for _ in range(40):  # every fake is of the wrong class, and must not mislead the head
        optimizer.zero_grad()
        term(reals.roll(1, 0)).backward()
        optimizer.step()
    assert term(reals) < 1 < term(reals.roll(1, 0))
    fakes = reals.roll(1, 0).requires_grad_()
    assert torch.autograd.grad(term(fakes), fakes)[0].abs().sum() > 0


def test_the_pretrained_head_is_only_for_its_own_classes():
    with pytest.raises(UserError, match="knows 1,000 classes"):
        ClassifierGuidance(SPEC, backbone=CNN, head="pretrained")
    with pytest.raises(UserError, match="needs classes"):
        ClassifierGuidance(ImageSpec(1, 16, 16), backbone=CNN)
    imagenet = ImageSpec(3, 16, 16, tuple(map(str, range(1000))))
    guidance = ClassifierGuidance(imagenet, backbone=CNN, head="pretrained")
    batch = SimpleNamespace(clock=Clock(), fakes=torch.randn(2, 3, 16, 16), labels=torch.eye(2, 1000))
    assert_matches(guidance(batch), -guidance.backbone.classify(batch.fakes).log_softmax(1).diagonal().mean())
