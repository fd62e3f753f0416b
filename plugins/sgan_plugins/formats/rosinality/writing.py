"""From a StyleGAN2 generator to rosinality's state dict."""

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Snapshot
from sgan_lightning.nn import lowpass
from sgan_plugins.formats.rosinality.names import filter_names, generator_names
from sgan_plugins.formats.shapes import State, count, widths_of
from sgan_plugins.formats.stylegan2_layout import GENERATOR_WIDTHS

LR_MULTIPLIER = 0.01


def check_fits(snapshot: Snapshot) -> None:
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


def warn_of_unusual_sizes(snapshot: Snapshot) -> None:
    """Warn of widths that rosinality's class cannot build: it has only a multiplier from 64 px up."""
    state = snapshot.generator.state
    widths = widths_of(state, GENERATOR_WIDTHS)
    w_dim, z_dim = state["mapping.fc0.weight"].shape
    multiplier = max(widths.get(64, 0) // 256, 1)
    usual = {
        resolution: 512 if resolution < 64 else 16384 * multiplier // resolution for resolution in widths
    }
    if widths != usual or z_dim != w_dim or snapshot.spec.channels != 3:
        warn(
            f"rosinality's Generator must be edited to this model's sizes: z of {z_dim}, w of {w_dim}, "
            f"{snapshot.spec.channels} image channels, and by resolution the channels {widths}."
        )


def generator(snapshot: Snapshot) -> State:
    ours, levels = snapshot.generator.state, len(snapshot.spec.pyramid())
    mapping_gain = snapshot.generator.settings.get("mapping_lr_multiplier", LR_MULTIPLIER) / LR_MULTIPLIER
    theirs = {name: 4 * lowpass() for name in filter_names(levels)}
    for alias in generator_names(levels, count(r"mapping\.fc\d+\.weight", ours)):
        value = ours[alias.ours] * (mapping_gain if alias.ours.startswith("mapping.") else 1)
        theirs[alias.theirs] = value.reshape(*[1] * alias.leading, *value.shape, *[1] * alias.trailing)
    return {name: value.contiguous() for name, value in theirs.items()}
