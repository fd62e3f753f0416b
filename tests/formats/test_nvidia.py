"""What real snapshots hold beyond the conformance files."""

import pytest
import torch

from formats.assembling import (
    common_attributes,
    persistent,
    pickled_stylegan2,
    small_generator,
    write_pickle,
)
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.models import Model, load, read_snapshot
from sgan_lightning.models.pickles import Global, Instance
from sgan_plugins.architectures.stylegan_xl.generator import StyleGANXLGenerator


def test_a_discriminator_of_foreign_classes_and_bytecode_is_passed_over(tmp_path):
    code = Instance("dill._dill._create_code", (0, b"\x97\x00d\x00S\x00", (None,), {(1, 2): frozenset([3])}))
    method = Instance("dill._dill._create_function", (code, {}, "forward"))
    backbone = Instance("timm.models.VisionTransformer", state={"_modules": {}, "forward": method})
    state = {"_modules": {"features": backbone}, "_parameters": {}, "_buffers": {}, "act": Global("a.b")}
    generator = small_generator()
    content = {"G_ema": pickled_stylegan2(generator), "D": Instance("pg_modules.Projected", state=state)}
    snapshot = read_snapshot(write_pickle(tmp_path / "model.pkl", content))
    assert snapshot.discriminator is None
    assert Model.from_snapshot(snapshot).fingerprint == Model(generator).fingerprint


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"synthesis.b8.conv0.activation": "relu"}, "activation"),
        ({"synthesis.b8.resample_filter": torch.ones(4, 4) / 16}, "another filter"),
        ({"mapping.embed.weight": torch.zeros(1, 100_001)}, "classes"),
        ({"synthesis.b4.const": torch.zeros(1, 5000, 1)}, "pixels of height"),
        ({"synthesis.b8.attention.weight": torch.zeros(2)}, "the file has 'synthesis.b8.attention.weight'"),
        (
            {"synthesis.b8.torgb.bias": torch.zeros(2)},
            r"torgb.bias has the shape \[2\] where \[3\] is needed",
        ),
    ],
)
def test_a_network_that_ours_cannot_equal_is_refused(tmp_path, attributes, cause):
    path = write_pickle(tmp_path / "model.pkl", {"G_ema": pickled_stylegan2(small_generator(), attributes)})
    with pytest.raises(UserError, match=cause):
        load(path)


@pytest.mark.parametrize("classes", [(), ("0", "1")])
@pytest.mark.parametrize(
    ("heads", "radial_heads"),
    [({16: 4, 32: 5}, False), ({32: 5, 64: 4}, True), ({16: 3, 32: 4}, False), ({16: 4, 32: 4}, True)],
)
def test_each_super_resolution_stage_is_recovered_from_its_layers(tmp_path, heads, radial_heads, classes):
    side, narrow = max(heads), {"channel_base": 64, "channel_max": 4}
    sizes = {"z_dim": 4, "w_dim": 4, "embedding_dim": 4, "stem_resolution": 8, "layers": 5, **narrow}
    sizes |= {"kernel": 1, "radial_filters": True}
    sizes |= {"head_kernel": 1, "head_radial_filters": True} if radial_heads else {}
    spec = ImageSpec(1, side, side, classes)
    generator = StyleGANXLGenerator(spec, head_layers=heads, first_stage=side, **sizes).eval()
    route = generator.routes[side]
    names = [name.rpartition(".")[2] for name in route]
    bands = [generator.synthesis.get_submodule(name).band for name in route]
    attributes = common_attributes(generator) | {
        "head_layer_names": names[-heads[side] - 1 :],
        "synthesis._init_kwargs": narrow | {"use_radial_filters": True},
        "synthesis.layer_names": names,
        "synthesis.output_scale": 0.25,
        "synthesis.num_fp16_res": 4,
    }
    for name, before, band in zip(names, [bands[0], *bands], bands, strict=False):
        own = {"in_cutoff": before.cutoff, "out_cutoff": band.cutoff, "out_sampling_rate": band.rate}
        own |= {"is_critically_sampled": band.critical, "conv_clamp": 256, "magnitude_ema_beta": 0.999}
        own["down_radial"] = generator.synthesis.get_submodule(route[names.index(name)]).design.radial_filters
        attributes |= {f"synthesis.{name}.{key}": value for key, value in own.items()}
    state = {name.replace(f"to{side}.", ""): value for name, value in generator.state_dict().items()}
    del state["_extra_state"]
    state.setdefault("mapping.embed.weight", torch.zeros(10, 4))  # there even when it is not used
    model = load(write_pickle(tmp_path / "model.pkl", {"G_ema": persistent(state, attributes)}), "cpu")
    assert torch.equal(model.generate([0]), Model(generator).generate([0]))
