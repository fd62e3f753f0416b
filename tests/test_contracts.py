"""Every installed plugin, present or future, meets its contract."""

from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch
import yaml

from sgan_lightning import registry, testing
from sgan_lightning.config import schema
from sgan_lightning.data import DataSettings, open_images
from sgan_lightning.interfaces import Growable, ImageSpec, Snapshot
from sgan_lightning.models import save
from sgan_plugins.architectures.aided.codes import SHORT_CODE_DIM

GREY = ImageSpec(1, 16, 16)
SPECS = [GREY, ImageSpec(3, 16, 16, ("a", "b", "c")), ImageSpec(4, 16, 16)]
SMALL = {"channel_base": 128, "channel_max": 8, "z_dim": 8, "w_dim": 8, "layers": 5, "samples": 20}

# What a plugin needs besides: required settings, and those that spare a download.
XL, AIDED = (
    yaml.safe_load((Path(__file__).parent / "tiny" / f"{name}.yaml").read_text())
    for name in ("stylegan-xl", "aided")
)
EXTRAS = {"codes": torch.randn(4, SHORT_CODE_DIM, generator=torch.Generator().manual_seed(0))}
SETTINGS = {
    ("discriminators", "aided"): AIDED["discriminator"],
    ("generators", "stylegan-xl"): XL["generator"],
    ("discriminators", "projected"): XL["discriminator"],
    ("discriminators", "san-projected"): XL["discriminator"],
    ("regularizers", "guidance"): {"backbone": XL["discriminator"]["backbones"]["cnn"]},
    ("augmentations", "kornia"): {"module": "RandomAffine", "args": {"degrees": 10}},
    ("metrics", "utility"): {"held_out": {"max_images": 30, "resize_filter": "box"}},
}
SCORED_GENERATORS = {"equivariance": "stylegan3"}
# The others fade through every resolution.
GROWING_IN_STEPS = {"stylegan-xl": [8, 16], "projected": [8, 16], "san-projected": [8, 16], "aided": [16, 32]}


def each(group):
    return pytest.mark.parametrize("name", [name for name in registry.names(group) if name != "none"])


def each_spec(test):
    return pytest.mark.parametrize("spec", SPECS, ids=["grey", "rgb-labelled", "rgba"])(test)


def small(group, name, spec=GREY):
    known = schema.parameters(registry.load(group, name))
    settings = {key: value for key, value in SMALL.items() if key in known}
    return schema.build(group, name, settings | SETTINGS.get((group, name), {}), spec)


@pytest.mark.parametrize(
    ("group", "name"),
    [(group, name) for group in registry.GROUPS if group != "configs" for name in registry.names(group)],
)
def test_settings(group, name):
    testing.check_settings(registry.load(group, name))


@each("generators")
@each_spec
def test_generator(name, spec):
    testing.check_generator(small("generators", name, spec), EXTRAS)


@each("discriminators")
@each_spec
def test_discriminator(name, spec):
    testing.check_discriminator(small("discriminators", name, spec), EXTRAS)


@pytest.mark.parametrize(
    ("group", "name"),
    [
        (group, name)
        for group in ("generators", "discriminators")
        for name in registry.names(group)
        if issubclass(registry.load(group, name), Growable)
    ],
)
def test_growth(group, name):
    steps = GROWING_IN_STEPS.get(name, ())
    network = small(
        group, name, replace(SPECS[1], height=max(steps, default=16), width=max(steps, default=16))
    )
    testing.check_growable(network, steps, fades=not steps, extras=EXTRAS)


@each("losses")
def test_loss(name):
    testing.check_loss(small("losses", name))


@each("optimizers")
def test_optimizer(name):
    testing.check_optimizer(small("optimizers", name))


@each("regularizers")
def test_regularizer(name):
    labelled = SPECS[1]
    networks = [testing.ToyGenerator(labelled)]
    if name in ("reconstruction", "overflow"):
        networks = [small(group, "aided", labelled) for group in ("generators", "discriminators")]
        networks[0].synthesis.b16.torgb.bias.data += 1  # so that some pixels overflow
    sizes = {"w_dim": 8, "num_ws": 2, "trunk": AIDED["generator"]["encoder"]}
    player = schema.build("networks", "encoder", sizes, labelled) if name == "inversion" else None
    if name == "labels":
        networks.append(small("discriminators", "pggan", labelled))
    testing.check_regularizer(small("regularizers", name, labelled), *networks, extras=EXTRAS, player=player)


@each("augmentations")
@each_spec
def test_augmentation(name, spec):
    testing.check_augmentation(small("augmentations", name, spec), spec)


@dataclass(frozen=True)
class ToyClassifier(testing.ToyExtractor):
    def logits(self, features):
        return features


@each("metrics")
def test_metric(name):
    metric = small("metrics", name)
    metric.extractor = metric.extractor and ToyClassifier()
    metric.load_distance = lambda device: (lambda a, b: (a - b).square().sum((1, 2, 3)), {})  # for LPIPS
    generator = small("generators", SCORED_GENERATORS[name]) if name in SCORED_GENERATORS else None
    if name == "utility":
        garments = open_images(DataSettings(source="sample", resolution=16, conditional=True, max_images=30))
        generator = small("generators", "stylegan2", garments.spec)
    testing.check_metric(metric, generator)


@each("formats")
def test_format_passes_over_foreign_files(name):
    testing.check_format(small("formats", name))


def test_own_format_reads_what_it_writes(tmp_path):
    native, path = small("formats", "safetensors"), tmp_path / "model.safetensors"
    native.write(Snapshot(GREY, save(small("generators", "stylegan2"))), path)
    testing.check_format(native, path)


@pytest.mark.parametrize(
    ("name", "file"),
    [("nvidia", "sg2_cond.pkl"), ("tensorflow", "sg2_tf.pkl"), ("rosinality", "rosinality.pt")],
)
def test_foreign_format_gives_working_networks(name, file, shared):
    testing.check_format(small("formats", name), shared / "conformance" / file)
