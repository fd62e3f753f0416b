"""A direction from words, by CLIP (Radford et al., 2021), much as StyleCLIP (Patashnik et al., 2021)."""

import math
from collections.abc import Sequence
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.weights import Weights
from sgan_lightning.images import to_rgb
from sgan_lightning.latent.projection.search import Advance
from sgan_lightning.models.latents import Sample
from sgan_lightning.models.model import Model

STEPS = 64
NEUTRAL = "something"
TEMPLATES = "a photo of {}.", "a close-up photo of {}.", "a picture of {}.", "{}"
LENGTH = 3  # of a typical layer's move at strength 2, in standard deviations


def clip_weights(local: str | None = None) -> Weights:
    return Weights("CLIP", "timm/vit_base_patch32_clip_224.openai/open_clip_model.safetensors", local, 605)


class CLIP:
    """OpenAI's ViT-B/32. Images and texts become unit vectors in one space."""

    def __init__(self, weights: Weights, device: torch.device) -> None:
        if find_spec("open_clip") is None:
            raise UserError(
                "Prompts need an extra. In your clone of sgan-lightning, run: pip install '.[text]'"
            )
        import open_clip

        with weights.loading() as state, torch.random.fork_rng([]):
            self.network = open_clip.CLIP(**open_clip.get_model_config("ViT-B-32-quickgelu"))
            self.network.load_state_dict(state)
        self.network.eval().requires_grad_(False).to(device)
        self.tokenizer, self.device = open_clip.SimpleTokenizer(), device
        statistics = [open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD]
        self.mean, self.std = torch.tensor(statistics, device=device)[..., None, None]

    def of_text(self, text: str) -> Tensor:
        """Return a text's vector [D], averaged over several wordings."""
        tokens = self.tokenizer([template.format(text) for template in TEMPLATES])
        if tokens[:, -1].any():
            raise UserError(f"The prompt '{text[:40]}...' is too long for CLIP, which reads about 50 words.")
        return F.normalize(self.network.encode_text(tokens.to(self.device), normalize=True).mean(0), dim=0)

    def of_images(self, images: Tensor) -> Tensor:
        """Return the vectors [N, D] of images [N, C, H, W] in about [-1, 1]."""
        resized = F.interpolate(to_rgb(images / 2 + 0.5, 1), (224, 224), mode="bilinear", antialias=True)
        return self.network.encode_image((resized - self.mean) / self.std, normalize=True)


def check_prompts(attribute: str | None, against: str | None) -> None:
    if not (attribute or "").strip() or (against is not None and not against.strip()):
        raise UserError('The prompt is empty. Describe what you want, as in --attribute "a purple flower".')
    if (attribute or "").lower().split() == (against or NEUTRAL).lower().split():
        raise UserError("The two prompts are the same, so no direction leads from one to the other.")


def text_direction(
    model: Model, sample: Sample, clip: CLIP, towards: Tensor, rows: Sequence[int] | None, advance: Advance
) -> Tensor:
    """Find the offset in W+, or in Z, that moves random images furthest along `towards` in CLIP's space.

    The offset is measured in the latents' own standard deviations, which keeps images realistic.
    It follows the sum of all gradients so far, in which whatever helps only one image cancels out.
    """
    variances, axes = torch.linalg.eigh(sample.codes.T.cov())
    basis = (axes * variances.clamp(min=0).sqrt()).T.to(model.device)
    count, active = 1, 1
    if model.has_w:
        generator = model.style_generator("a direction in W")
        count, active = generator.num_ws, generator.active_ws
    allowed = basis.new_zeros(count, 1)
    allowed[slice(None) if rows is None else list(rows)] = 1
    offset, total = basis.new_zeros(count, len(basis)), basis.new_zeros(count, len(basis))
    for step in range(STEPS):
        latent = sample.latents[step]
        with torch.enable_grad(), model.gradient_precision():
            moved = offset.requires_grad_() @ basis + latent.inputs
            image = model.synthesize(moved) if model.has_w else model.forward(moved, latent.labels)
            (gradient,) = torch.autograd.grad(clip.of_images(image)[0] @ towards, offset)
        total += _unit(gradient * allowed)
        offset = _unit(total) * LENGTH * math.sqrt(active) * min(2 * (step + 1) / STEPS, 1)
        advance(1)
    return (offset @ basis / 2).squeeze(0).cpu()


def _unit(values: Tensor) -> Tensor:
    return F.normalize(values.flatten(), dim=0).view_as(values)
