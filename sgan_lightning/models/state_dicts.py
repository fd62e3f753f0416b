"""Finds the state dicts in a file, wherever its author nested them, and tells what networks they are."""

import re
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.files import utf8_name
from sgan_lightning.models.limits import MAX_ENTRIES, damage_reported, leaves
from sgan_lightning.models.pickles import PickledModule, is_safetensors, read_pickle

State = dict[str, Tensor]
_AVERAGE = re.compile(r"(?<![a-z])ema(?![a-z])|average", re.IGNORECASE)


def read_data(path: Path) -> Any:
    """Return the content of a safetensors file, a pickle or a `torch.save` file, or None for any other."""
    if not is_safetensors(path):
        return read_pickle(path)
    with damage_reported(path), utf8_name(path) as name:
        return load_file(name)


def read_tensors(path: Path) -> State:
    """Return the tensors in another project's file, by dotted name."""
    tensors = {}
    for name, value in leaves(read_data(path), ".", in_lists=False):  # lists hold histories, not weights
        if isinstance(value, Tensor):
            tensors[name] = value
        elif module := PickledModule.of(value):
            tensors |= {f"{name}.{key}".lstrip("."): x for key, x in module.state_dict().items()}
            if len(tensors) > MAX_ENTRIES:
                raise ValueError("it has absurdly many entries")
    return tensors


def _networks_with(tensors: State, name: str) -> dict[str, State]:
    """Return the state dicts that hold a tensor called `name`, by their prefixes."""
    prefixes = [key.removesuffix(name) for key in tensors if key == name or key.endswith(f".{name}")]
    if len(prefixes) > 100:
        raise ValueError("it holds absurdly many networks")
    return {
        prefix: {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
        for prefix in prefixes
    }


def generators_with(tensors: State, name: str) -> tuple[State | None, State | None]:
    """Find the generator with a tensor called `name` and, if it is an average, the trained one too."""
    # A backbone is one part of a larger generator, as in EG3D.
    found = {key: state for key, state in _networks_with(tensors, name).items() if "backbone." not in key}
    averages = [prefix for prefix in found if _AVERAGE.search(prefix)]
    others = [prefix for prefix in found if prefix not in averages]
    if len(chosen := averages or others) > 1:
        raise UserError(
            f"The file holds several generators, under {chosen[0]!r:.60} and {chosen[1]!r:.60}, and does "
            "not say which to draw from. Save that one's state dict alone."
        )
    trained = found[others[0]] if averages and len(others) == 1 else None
    return found[chosen[0]] if chosen else None, trained


def discriminator_with(tensors: State, name: str) -> State | None:
    found = _networks_with(tensors, name)
    return next(iter(found.values())) if len(found) == 1 else None


# Networks that cannot be opened, by a tensor's name that only they have. The first to match wins.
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
    """Say what a file that no format opens does hold, or return None if it holds no tensors."""
    if isinstance(content := read_pickle(path), Tensor):
        return f"one tensor of the shape {list(content.shape)}, such as latents"
    names = read_tensors(path)
    for pattern, kind in KINDS.items():
        if any(re.search(rf"(^|\.)({pattern})", name) for name in names):
            return kind
    return f"tensors such as {next(iter(names))!r:.80}, but no generator of a known kind" if names else None
