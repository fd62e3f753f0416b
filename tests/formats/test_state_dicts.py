"""Weights saved without their classes, alone or inside another tool's checkpoint."""

import pytest
import torch
from safetensors.torch import save_file

from formats.assembling import jittered, persistent, small_generator, write_pickle
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.models import Model, export, load, read_snapshot
from sgan_plugins.architectures.stylegan2.generator import StyleGAN2Generator
from sgan_plugins.architectures.stylegan3.generator import StyleGAN3Generator
from small import networks


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def other(state):
    return {name: value + name.endswith("bias") for name, value in state.items()}


def alias_free(**settings):
    """A StyleGAN3, and its state dict with the filters that the official one holds."""
    sizes = {"z_dim": 4, "w_dim": 6, "channel_base": 150, "channel_max": 12, "layers": 6}
    generator = jittered(StyleGAN3Generator(ImageSpec(3, 32, 32, ("0", "1")), **sizes | settings))
    state = generator.state_dict()
    for name in generator.synthesis.layer_names[:-1]:
        layer = generator.synthesis.get_submodule(name)
        state[f"synthesis.{name}.down_filter"] = layer.nonlinearity.down_filter.float()
    return generator, state


@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("model.pt", lambda state: state),
        ("model.pt", lambda state: {"g": other(state), "g_ema": state, "optimizer": {"state": {0: {}}}}),
        ("model.pth", lambda state: {"state_dict": prefixed("module.", state)}),
        (
            "model.ckpt",
            lambda state: {"state_dict": prefixed("G.", other(state)) | prefixed("G_ema.", state)},
        ),
        ("e4e.pt", lambda state: {"state_dict": prefixed("decoder.", state) | {"encoder.a": torch.ones(1)}}),
        ("model.safetensors", lambda state: {name: value.contiguous() for name, value in state.items()}),
    ],
)
@pytest.mark.parametrize("layout", ["stylegan2", "stylegan3", "rosinality"])
def test_the_average_is_found_wherever_it_is(tmp_path, layout, name, wrap):
    generator, state = alias_free() if layout == "stylegan3" else (g := small_generator(), g.state_dict())
    if layout == "rosinality":
        state = torch.load(export(Model(generator), layout, tmp_path / "a.pt"), weights_only=True)["g_ema"]
    (save_file if name.endswith("safetensors") else torch.save)(wrap(state), tmp_path / name)
    assert torch.equal(load(tmp_path / name, "cpu").generate([0]), Model(generator).generate([0]))


def test_an_encoders_centre_is_used(tmp_path):
    model = Model(small_generator())
    content = torch.load(export(model, "rosinality", tmp_path / "a.pt"), weights_only=True)
    encoder = {"state_dict": prefixed("decoder.", content["g_ema"])}
    torch.save(encoder | {"latent_avg": content["latent_avg"].repeat(4, 1)}, tmp_path / "psp.pt")
    assert load(tmp_path / "psp.pt", "cpu").fingerprint == model.fingerprint


@pytest.mark.parametrize(
    "settings", [{"kernel": 1, "radial_filters": True}, {"critical_layers": 3}, {"filter_size": 4}]
)
def test_stylegan3s_settings_come_from_its_filters(tmp_path, settings):
    generator, state = alias_free(**settings)
    torch.save(state, tmp_path / "model.pt")
    assert torch.equal(load(tmp_path / "model.pt", "cpu").generate([0]), Model(generator).generate([0]))


def test_what_a_state_dict_leaves_open_is_not_guessed(tmp_path):
    torch.save(alias_free(last_stopband_ratio=1.5)[1], path := tmp_path / "model.pt")
    with pytest.raises(UserError, match="unusual settings"):
        load(path)
    state = small_generator().state_dict()
    torch.save({"frozen": state, "tuned": other(state)}, path)
    with pytest.raises(UserError, match="several generators"):
        load(path)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("synthesis.feat_8.0.weight", "FastGAN"),
        ("backbone.synthesis.b4.const", "EG3D"),
        ("encoder.styles.0.convs.0.weight", "encoder without its generator"),
        ("b4.out.weight", "discriminator without"),
        ("model.diffusion_model.out.weight", "diffusion"),
        ("layer1.weight", "tensors such as '.*layer1.weight'"),
    ],
)
@pytest.mark.parametrize("file", ["model.pkl", "model.pt", "model.ckpt", "model.safetensors"])
def test_what_cannot_be_opened_is_named(tmp_path, file, name, kind):
    state, path = {name: torch.zeros(2, 2)}, tmp_path / file
    if file.endswith("pkl"):
        write_pickle(path, {"G_ema": persistent(state, {})})
    else:
        (save_file if file.endswith("safetensors") else torch.save)(state, path)
    with pytest.raises(UserError, match=kind):
        load(path)


def test_a_dict_that_contains_itself_is_refused(tmp_path):
    looped = {}
    looped |= {str(index): looped for index in range(100)}
    with pytest.raises(UserError, match="absurdly many entries"):
        load(write_pickle(tmp_path / "model.pkl", looped))


def test_a_changed_discriminator_does_not_prevent_fine_tuning(tmp_path, capsys):
    generator, critic = (network.state_dict() for network in networks())
    torch.save({"G_ema": generator, "D": critic | {"b8.attention.weight": torch.ones(2)}}, tmp_path / "a.pt")
    assert read_snapshot(tmp_path / "a.pt", for_training=True).discriminator is None
    assert "b8.attention.weight" in capsys.readouterr().err


@pytest.mark.parametrize("rate", [0.01, 0.1, 1])
@pytest.mark.parametrize("classes", [(), ("0", "1")])
def test_the_mappings_rate_is_found_from_w_avg(tmp_path, rate, classes):
    sizes = {"z_dim": 16, "w_dim": 16, "mapping_layers": 2, "channel_max": 8}
    model = Model(StyleGAN2Generator(ImageSpec(3, 8, 8, classes), mapping_lr_multiplier=rate, **sizes).eval())
    generator, seeds = model.generator, range(1000)
    generator.mapping.w_avg.copy_(generator.map(model.latents(seeds), model.labels(seeds)).mean(0))
    torch.save(generator.state_dict(), tmp_path / "model.pt")
    assert torch.equal(load(tmp_path / "model.pt", "cpu").generate([0]), model.generate([0]))

    generator.mapping.w_avg.zero_()
    torch.save(generator.state_dict(), tmp_path / "model.pt")
    if rate != 0.01:
        with pytest.raises(UserError, match="not trained at the usual rate"):
            load(tmp_path / "model.pt")
