"""From rosinality's state dicts to StyleGAN2's networks."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, SavedNetwork, StyleGenerator
from sgan_lightning.models import restore
from sgan_lightning.models.limits import MAX_SIDE
from sgan_plugins.formats import stylegan2_layout
from sgan_plugins.formats.rosinality.names import Alias, discriminator_names, generator_names
from sgan_plugins.formats.shapes import State, count

UNCLAMPED = {"conv_clamp": None, "half_resolutions": 0}  # half precision is only safe with the clamp
CENTRE_SAMPLES = 10_000


def generator(theirs: State, w_avg: Tensor | None) -> SavedNetwork:
    levels = 1 + count(r"to_rgbs\.\d+\.bias", theirs)
    if 2 << levels > MAX_SIDE:
        raise UserError(f"The model claims {levels} resolutions; the limit is {MAX_SIDE:,} px.")
    aliases = generator_names(levels, count(r"style\.\d+\.weight", theirs))
    state = _ours(theirs, aliases)
    blank = torch.zeros(state["synthesis.b4.conv1.affine.weight"].shape[1])
    saved = stylegan2_layout.generator(state | {"mapping.w_avg": blank}, **UNCLAMPED)
    saved.state["mapping.w_avg"] = _mean_w(saved) if w_avg is None else w_avg.reshape(-1, len(blank))[0]
    return saved


def discriminator(theirs: State, spec: ImageSpec) -> SavedNetwork:
    levels = 1 + count(r"convs\.\d+\.skip\.1\.weight", theirs)
    return stylegan2_layout.discriminator(_ours(theirs, discriminator_names(levels)), spec, **UNCLAMPED)


def _ours(theirs: State, aliases: Iterable[Alias]) -> State:
    unused, state = {name: value for name, value in theirs.items() if not name.endswith(".kernel")}, {}
    for alias in aliases:
        if alias.theirs.startswith("noises.") and alias.theirs not in theirs:  # as in early files
            continue
        value = unused.pop(alias.theirs)
        state[alias.ours] = value.reshape(value.shape[alias.leading : value.ndim - alias.trailing])
    if unused:
        raise UserError(f"The model has layers that StyleGAN2 does not, such as {next(iter(unused))!r:.60}.")
    for name in theirs:
        if name.endswith(".kernel"):
            stylegan2_layout.check_filter(theirs[name] / theirs[name].sum())
    return state


@torch.no_grad()
def _mean_w(saved: SavedNetwork) -> Tensor:
    """Training saves no centre of W, so it is estimated."""
    network = cast(StyleGenerator, restore("generators", saved, stylegan2_layout.image_spec(saved.state)))
    z = torch.randn(CENTRE_SAMPLES, network.z_dim, generator=torch.Generator().manual_seed(0))
    return network.map(z, z[:, :0]).double().mean(0).float()
