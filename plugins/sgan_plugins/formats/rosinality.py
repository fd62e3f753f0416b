"""The layout of rosinality's stylegan2-pytorch, which most editing and inversion tools expect."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import replacing
from sgan_lightning.interfaces import Format, ImageSpec, SavedNetwork, Snapshot
from sgan_lightning.models import Model
from sgan_lightning.models.native import HEADER
from sgan_lightning.models.pickles import read_pickle
from sgan_lightning.models.state_dicts import discriminator_with, generators_with, read_tensors
from sgan_lightning.nn import lowpass
from sgan_plugins.formats import stylegan2_layout
from sgan_plugins.formats.conversion import ROSINALITY, State, count, optional_discriminator, widths_of
from sgan_plugins.formats.stylegan2_layout import GENERATOR_WIDTHS, USUAL_RATE, convolution

UNCLAMPED = {"conv_clamp": None, "half_resolutions": 0}  # half precision is only safe with the clamp
CENTRE_SAMPLES = 10_000
CHECK_SEEDS = range(4)


class Alias(NamedTuple):
    """Our name and theirs for one weight. The values are the same, but for axes of length 1."""

    ours: str
    theirs: str
    leading: int = 0  # axes of length 1 that theirs has in front
    trailing: int = 0


class RosinalityFormat(Format):
    """A StyleGAN2 state dict with rosinality's names, alone or inside a training or encoder checkpoint."""

    def read(self, path: Path) -> Snapshot | None:
        tensors = read_tensors(path)
        average, trained = generators_with(tensors, "input.input")
        if average is None or "conv1.conv.modulation.weight" not in average:
            return None
        content = read_pickle(path)
        about = content.get(HEADER) if isinstance(content, dict) else None  # only our own exports have it
        generator = _read_generator(average, tensors.get("latent_avg"), USUAL_RATE if about else None)
        w_avg, rate = generator.state["mapping.w_avg"], generator.settings["mapping_lr_multiplier"]
        spec = stylegan2_layout.image_spec(generator.state)
        critic = discriminator_with(tensors, "final_linear.1.weight")
        return Snapshot(
            spec,
            generator,
            _read_generator(trained, w_avg, rate) if trained else None,
            optional_discriminator(_read_discriminator, critic, spec),
            dict(json.loads(about)) if about else {"licence": ROSINALITY},
        )

    def write(self, snapshot: Snapshot, path: Path) -> None:
        _check_fits(snapshot)
        content = {
            "g_ema": _write_generator(snapshot),
            "latent_avg": snapshot.generator.state["mapping.w_avg"].clone(),
            HEADER: json.dumps(snapshot.about),
        }
        with replacing(path) as scratch:
            with scratch.open("wb") as file:
                torch.save(content, file)
            _check_pixels(snapshot, self.read(scratch))
        _warn_of_unusual_sizes(snapshot)


def _check_pixels(original: Snapshot, written: Snapshot | None) -> None:
    assert written is not None
    before, after = (Model.from_snapshot(each).generate(CHECK_SEEDS).int() for each in (original, written))
    if (error := int((before - after).abs().max())) > 1:
        raise UserError(
            f"In rosinality's layout this model's pixels change by up to {error} levels, as they do if it "
            "relies on conv_clamp, which that layout lacks. Export it as safetensors or onnx."
        )


def _read_generator(theirs: State, w_avg: Tensor | None, rate: float | None) -> SavedNetwork:
    """Convert a generator. The mapping's rate and the centre of W are estimated if they are not given."""
    levels = 1 + count(r"to_rgbs\.\d+\.bias", theirs)
    state = _ours(theirs, generator_names(levels, count(r"style\.\d+\.weight", theirs)))
    if w_avg is not None:
        state["mapping.w_avg"] = w_avg.reshape(-1, len(state["mapping.fc0.weight"]))[0]
    rate = rate or stylegan2_layout.mapping_rate(state)
    if w_avg is None:
        state["mapping.w_avg"] = stylegan2_layout.mean_w(state, rate, CENTRE_SAMPLES)
    return stylegan2_layout.generator(state, mapping_lr_multiplier=rate, **UNCLAMPED)


def _read_discriminator(theirs: State, spec: ImageSpec) -> SavedNetwork:
    levels = 1 + count(r"convs\.\d+\.skip\.1\.weight", theirs)
    return stylegan2_layout.discriminator(_ours(theirs, discriminator_names(levels)), spec, **UNCLAMPED)


def _ours(theirs: State, aliases: Iterable[Alias]) -> State:
    unused, state = stylegan2_layout.without_filters(theirs), {}
    for alias in aliases:
        if alias.theirs.startswith("noises.") and alias.theirs not in theirs:  # as in early files
            continue
        value = unused.pop(alias.theirs)
        state[alias.ours] = value.reshape(value.shape[alias.leading : value.ndim - alias.trailing])
    if unused:
        raise UserError(f"The model has layers that StyleGAN2 does not, such as {next(iter(unused))!r:.60}.")
    return state


def _check_fits(snapshot: Snapshot) -> None:
    spec, saved = snapshot.spec, snapshot.generator
    for unfit, reason in (
        (saved.name != "stylegan2", f"a {saved.name}"),
        (spec.classes, "conditional"),
        (not spec.height == spec.width == spec.resolution, f"{spec.height}×{spec.width}"),
        (saved.settings.get("architecture", "skip") != "skip", "of another architecture"),
        (saved.settings.get("first_resolution") not in (None, 4), "built on another grid than 4×4"),
        (saved.settings.get("input", "constant") != "constant", "built on a Fourier input"),
    ):
        if unfit:
            raise UserError(
                "rosinality's layout holds an unconditional StyleGAN2 with skip connections and a side that "
                f"is a power of two, and this model is {reason}. Export it as safetensors or onnx."
            )


def _warn_of_unusual_sizes(snapshot: Snapshot) -> None:
    """Warn of widths that rosinality's class cannot build: it has only a multiplier from 64 px up."""
    state = snapshot.generator.state
    widths = widths_of(state, GENERATOR_WIDTHS)
    w_dim, z_dim = state["mapping.fc0.weight"].shape
    multiplier = max(widths.get(64, 0) // 256, 1)
    usual = {side: 512 if side < 64 else 16384 * multiplier // side for side in widths}
    if widths != usual or z_dim != w_dim or snapshot.spec.channels != 3:
        warn(
            f"rosinality's Generator must be edited to this model's sizes: z of {z_dim}, w of {w_dim}, "
            f"{snapshot.spec.channels} image channels, and by resolution the channels {widths}."
        )


def _write_generator(snapshot: Snapshot) -> State:
    ours, levels = snapshot.generator.state, len(snapshot.spec.pyramid())
    mapping_gain = snapshot.generator.settings.get("mapping_lr_multiplier", USUAL_RATE) / USUAL_RATE
    theirs = {}
    for level in range(levels - 1):
        theirs[f"convs.{2 * level}.conv.blur.kernel"] = 4 * lowpass()
        theirs[f"to_rgbs.{level}.upsample.kernel"] = 4 * lowpass()
    for alias in generator_names(levels, count(r"mapping\.fc\d+\.weight", ours)):
        value = ours[alias.ours] * (mapping_gain if alias.ours.startswith("mapping.") else 1)
        theirs[alias.theirs] = value.reshape(*[1] * alias.leading, *value.shape, *[1] * alias.trailing)
    return {name: value.contiguous() for name, value in theirs.items()}


def generator_names(levels: int, mapping_layers: int) -> Iterator[Alias]:
    for index in range(mapping_layers):
        yield from _dense(f"mapping.fc{index}", f"style.{index + 1}")
    yield Alias("synthesis.b4.const", "input.input", 1)
    for index in range(2 * levels - 1):
        ours, theirs = convolution(index), f"convs.{index - 1}" if index else "conv1"
        yield from _modulated(ours, theirs)
        yield Alias(f"{ours}.bias", f"{theirs}.activate.bias")
        yield Alias(f"{ours}.noise_strength", f"{theirs}.noise.weight", 1)
        yield Alias(f"{ours}.noise_const", f"noises.noise_{index}", 2)
    for level in range(levels):
        ours, theirs = f"synthesis.b{4 << level}.torgb", f"to_rgbs.{level - 1}" if level else "to_rgb1"
        yield from _modulated(ours, theirs)
        yield Alias(f"{ours}.bias", f"{theirs}.bias", 1, 2)


def discriminator_names(levels: int) -> Iterator[Alias]:
    """Name the layers. Each is a blur if it halves, a convolution, and an activation that holds the bias."""
    yield from _convolution(f"b{2 << levels}.fromrgb", "convs.0")
    for index in range(1, levels):
        ours, theirs = f"b{4 << (levels - index)}", f"convs.{index}"
        yield from _convolution(f"{ours}.conv0", f"{theirs}.conv1")
        yield from _convolution(f"{ours}.conv1", f"{theirs}.conv2", place=1)
        yield Alias(f"{ours}.skip.weight", f"{theirs}.skip.1.weight")
    yield from _convolution("b4.conv", "final_conv")
    yield from _dense("b4.fc", "final_linear.0")
    yield from _dense("b4.out", "final_linear.1")


def _dense(ours: str, theirs: str) -> list[Alias]:
    return [Alias(f"{ours}.{kind}", f"{theirs}.{kind}") for kind in ("weight", "bias")]


def _modulated(ours: str, theirs: str) -> list[Alias]:
    style = _dense(f"{ours}.affine", f"{theirs}.conv.modulation")
    return [Alias(f"{ours}.weight", f"{theirs}.conv.weight", 1), *style]


def _convolution(ours: str, theirs: str, place: int = 0) -> list[Alias]:
    weight = Alias(f"{ours}.weight", f"{theirs}.{place}.weight")
    return [weight, Alias(f"{ours}.bias", f"{theirs}.{place + 1}.bias")]
