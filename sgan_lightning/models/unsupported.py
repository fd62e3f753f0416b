"""Saying what a file holds when no format can open it."""

import re
from pathlib import Path

from torch import Tensor

from sgan_lightning.models.pickles import read_pickle
from sgan_lightning.models.state_dicts import read_tensors

# By a tensor's name that only that kind has. The first to match wins.
KINDS = {
    r"feat_8\.|to_big\.": "a FastGAN or Projected GAN generator",
    r"backbone\.synthesis\.|superresolution\.block": "a 3D generator such as EG3D's",
    r"initial_block$|blocks\.0\.to_style1\.": "a model of lucidrains' stylegan2-pytorch",
    r"initial_conv\.0\.weight$": "a model of lucidrains' lightweight-gan",
    r"style_mlp\.1\.|style_mapping\.1\.": "a StyleGAN2 in the layout of BasicSR or MMGeneration",
    r"g_synthesis\.|progression\.0\.|synthesis\.layer0\.": "a StyleGAN in the layout of a PyTorch port",
    r"scaleLayers\.": "a Progressive GAN of pytorch_GAN_zoo",
    r"Model\.AggregationLayer\.": "an R3GAN, which opens from its .pkl with sgan-r3gan installed",
    r"blocks\.0\.0\.bn1\.|generator\.gen_z\.": "a BigGAN",
    r"diffusion_model\.|down_blocks\.0\.|time_embed|lora_": "a diffusion model or an adapter for one",
    r"styles\.0\.convs\.": "an e4e or pSp encoder without its generator",
    r"b4\.out\.weight$|final_linear\.1\.weight$": "a discriminator without its generator",
}


def describe_content(path: Path) -> str | None:
    """None if the file holds no tensors."""
    if isinstance(content := read_pickle(path), Tensor):
        return f"one tensor of the shape {list(content.shape)}, such as latents"
    names = read_tensors(path)
    for pattern, kind in KINDS.items():
        if any(re.search(rf"(^|\.)({pattern})", name) for name in names):
            return kind
    return f"tensors such as {next(iter(names))!r:.80}, but no generator of a known kind" if names else None
