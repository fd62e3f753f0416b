"""A direction from words, by CLIP (Radford et al., 2021), much as StyleCLIP (Patashnik et al., 2021)."""

import math
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from random import Random
from statistics import fmean

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation.weights import Weights
from sgan_lightning.images import to_float, to_rgb
from sgan_lightning.latent.projection.search import Advance
from sgan_lightning.models.latents import Latents, Sample
from sgan_lightning.models.layers import layer_groups
from sgan_lightning.models.model import Model, render_batches

NEUTRAL = "something"
TEMPLATES = "a photo of {}.", "a close-up photo of {}.", "a picture of {}.", "{}"
IMAGES, STEPS, BATCH = 48, 64, 2
MOST_SHORTFALL = 0.6  # halfway through the search
LENGTH = 1.5  # of a typical layer's move towards a new shape, in standard deviations
RATE = 0.1  # in standard deviations of the latents
SIDE, CROP_SIDE, MASK_SIDE = 224, 128, 32  # a crop costs CLIP a third as much as a whole image
BLURRIEST = 1 / 32  # the share of its resolution that the change is first seen at
GAIN = 0.16  # how far the subject should move towards the prompt, as a cosine
LEAST_CONTRAST = 0.04  # between the cosines of a subject and its background
SPILL_WEIGHT, SHAPE_WEIGHT = 1.8, 0.6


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
        """Return the vectors [N, D] of 224 px RGB images in about [-1, 1]."""
        return self.network.encode_image((images / 2 + 0.5 - self.mean) / self.std, normalize=True)

    def of_patches(self, images: Tensor) -> Tensor:
        """Return a vector for each 32 px patch, as [N, h, w, D], of RGB images in about [-1, 1].

        As in MaskCLIP (Zhou et al., 2022), the last block keeps each patch's value, and does not mix them.
        """
        visual = self.network.visual
        *blocks, last = visual.transformer.resblocks
        patches = visual.conv1((images / 2 + 0.5 - self.mean) / self.std)
        first, places = visual.positional_embedding[:1], visual.positional_embedding[1:]
        places = places.T.reshape(1, -1, *visual.grid_size)
        patches = patches + F.interpolate(places, patches.shape[2:], mode="bicubic", antialias=True)
        first = (visual.class_embedding + first).expand(len(images), 1, -1)
        tokens = visual.ln_pre(torch.cat([first, patches.flatten(2).mT], 1))
        for block in blocks:
            tokens = block(tokens)
        weight, bias = (each.chunk(3)[2] for each in (last.attn.in_proj_weight, last.attn.in_proj_bias))
        values = last.attn.out_proj(F.linear(last.ln_1(tokens[:, 1:]), weight, bias))
        return F.normalize(visual.ln_post(values) @ visual.proj, dim=2).unflatten(1, patches.shape[2:])


def check_prompts(attribute: str | None, against: str | None) -> None:
    if not (attribute or "").strip() or (against is not None and not against.strip()):
        raise UserError('The prompt is empty. Describe what you want, as in --attribute "a purple flower".')
    if (attribute or "").lower().split() == (against or NEUTRAL).lower().split():
        raise UserError("The two prompts are the same, so no direction leads from one to the other.")


class PromptLoss:
    """Measures how far an offset leaves random images from a prompt, and how much else it changes.

    Only the subject, which is whatever the words `named` match, should change. Every patch of it is judged,
    since a white flower with a red centre would otherwise pass for "a red flower".
    """

    def __init__(
        self, model: Model, latents: Latents, clip: CLIP, towards: Tensor, named: Tensor, advance: Advance
    ) -> None:
        self.model, self.clip, self.towards = model, clip, F.normalize(towards, dim=0)
        drawn = []
        for pixels in render_batches(model, latents):
            images = _resized(to_float(pixels).to(model.device), SIDE)
            patches = clip.of_patches(images)
            masks = _subject_masks(images, patches @ named)
            drawn.append((images, masks, _mean_over(masks, patches @ self.towards)))
            advance(len(images))
        images, masks, scores = map(torch.cat, zip(*drawn, strict=True))
        kept = scores.argsort()[: len(scores) // 2].sort().values  # the others need the edit less
        self.latents, self.images, self.masks = latents[kept.tolist()], images[kept], masks[kept]
        self.goal, self.shortfalls = scores[kept].mean() + GAIN, list[float]()

    def __call__(self, offset: Tensor, step: int) -> Tensor:
        """Return a batch's loss, and keep its shortfall from the goal, which starts near 1."""
        rows = [(step * BATCH + index) % len(self.images) for index in range(BATCH)]
        before, after, masks = self.images[rows], self._draw(rows, offset), self.masks[rows]
        # CLIP sees the old background, so that changing it gains nothing. It sees the change blurred at
        # first, or a thin coloured rim would satisfy it.
        side = round(SIDE * BLURRIEST ** max(1 - step / STEPS / 0.9, 0))
        change = _resized(_resized(after.clamp(-1, 1) - before, side), SIDE)
        crops = _crop(torch.cat([(before + masks * change).clamp(-1, 1), masks], 1), step)
        scores = self.clip.of_patches(crops[:, :3]) @ self.towards
        shortfall = _mean_over(crops[:, 3:], ((self.goal - scores) / GAIN).relu().square()).mean()
        spilled = ((after - before).abs() * (1 - masks) + (after.abs() - 1).relu()).mean()
        reshaped = (_edges(after) - _edges(before)).abs().mean()
        self.shortfalls.append(shortfall.item())
        return shortfall + SPILL_WEIGHT * spilled + SHAPE_WEIGHT * reshaped

    def whole_match(self, offset: Tensor, step: int) -> Tensor:
        """Return how far one whole image lies towards the prompt, whatever else has changed."""
        return self.clip.of_images(self._draw([step % len(self.images)], offset))[0] @ self.towards

    def _draw(self, rows: list[int], offset: Tensor) -> Tensor:
        model, latents = self.model, self.latents[rows]
        moved = latents.inputs + offset
        drawn = model.synthesize(moved) if model.has_w else model.forward(moved, latents.labels)
        return _resized(drawn.float(), SIDE)


def text_direction(
    loss: PromptLoss, sample: Sample, rows: Sequence[int] | None, advance: Advance
) -> tuple[Tensor, list[int]]:
    """Find an offset in W+, or in Z, for a prompt. Return half of it, and the rows that it moves.

    It is searched for in units of the latents' own standard deviations, which keeps images realistic.
    The search first keeps the shapes. If that falls short, the prompt needs new ones, and it starts again.
    """
    model, count, first = loss.model, 1, 0
    if model.has_w:
        generator = model.style_generator("a direction in W")
        count, first = generator.num_ws, layer_groups(generator)["middle"].start
    variances, axes = torch.linalg.eigh(sample.codes.T.cov())
    basis = (axes * variances.clamp(min=0).sqrt()).T.to(model.device)
    units, chosen = basis.new_zeros(count, len(basis), requires_grad=True), list(rows or range(first, count))

    def unit_gradient(term: Callable[[Tensor, int], Tensor], step: int) -> Tensor:
        with torch.enable_grad(), model.gradient_precision():
            (gradient,) = torch.autograd.grad(term(units @ basis, step), units)
        advance(1)
        return _unit(gradient * gradient.new_tensor([[row in chosen] for row in range(count)]))

    adam = torch.optim.Adam([units], betas=(0.8, 0.99))
    for step in range(1, STEPS + 1):
        units.grad = unit_gradient(loss, step)
        adam.param_groups[0]["lr"] = RATE * min(2 * (1 - (step - 1) / STEPS), 1)
        adam.step()
        if step == STEPS // 2 and fmean(loss.shortfalls[STEPS // 4 :]) > MOST_SHORTFALL:
            # It follows the sum of all gradients so far, in which whatever helps only one image cancels out.
            chosen, total = list(rows or range(count)), torch.zeros_like(units)
            for again in range(step):
                units.data = _unit(total) * LENGTH * math.sqrt(count) * min(2 * again / step, 1)
                total += unit_gradient(loss.whole_match, again)
            break
    return (units.detach() @ basis / 2).squeeze(0).cpu(), chosen


def _unit(values: Tensor) -> Tensor:
    return F.normalize(values.flatten(), dim=0).view_as(values)


def _resized(images: Tensor, side: int) -> Tensor:
    """Give images in about [-1, 1] three channels and this many pixels each way."""
    return F.interpolate(to_rgb(images + 1, 2) - 1, (side, side), mode="bilinear", antialias=True)


def _crop(images: Tensor, seed: int) -> Tensor:
    """Cut out a square of random size and place, so that CLIP's patches never fall the same way twice."""
    random = Random(seed)
    side = random.randint(SIDE // 3, SIDE)
    top, left = (random.randint(0, SIDE - side) for _ in "yx")
    square = images[:, :, top : top + side, left : left + side]
    return F.interpolate(square, CROP_SIDE, mode="bilinear", antialias=True)


def _subject_masks(images: Tensor, matches: Tensor) -> Tensor:
    """Turn how well each patch matches the words, [N, h, w], into masks [N, 1, H, W] of the best parts.

    Nearby places of like colour share their scores, which fits the mask to the subject's outline.
    If no part matches much better than another, the mask covers the whole image.
    """
    places = torch.cartesian_prod(*[torch.linspace(0, 1, MASK_SIDE, device=images.device)] * 2)
    colours = F.adaptive_avg_pool2d(images, MASK_SIDE).flatten(2).mT
    points = torch.cat([colours / 0.25, places.expand(len(images), -1, -1) / 0.3], 2)
    spread = F.interpolate(matches[:, None], MASK_SIDE, mode="bilinear")
    shared = (-torch.cdist(points, points).square() / 2).softmax(2) @ spread.flatten(2).mT
    behind = shared.amax(1, keepdim=True) - shared
    behind = behind / behind.amax(1, keepdim=True).clamp(min=LEAST_CONTRAST)
    masks = (2.5 - 4 * behind).clamp(0, 1)  # it falls from 1 to 0 around the middle of the image's range
    return F.interpolate(masks.view_as(spread), images.shape[2:], mode="bilinear")


def _mean_over(masks: Tensor, values: Tensor) -> Tensor:
    """Average each image's values [N, h, w] within its mask."""
    weights = F.adaptive_avg_pool2d(masks[:, 0], (values.shape[1], values.shape[2]))
    return (values * weights).sum((1, 2)) / weights.sum((1, 2)).clamp(min=1)


def _edges(images: Tensor) -> Tensor:
    """Return the edges' strength relative to their surroundings, which a new colour hardly changes."""
    images = F.avg_pool2d(images, 2)
    across, down = images.diff(dim=3)[:, :, 1:], images.diff(dim=2)[:, :, :, 1:]
    strength = ((across.square() + down.square()).sum(1, keepdim=True) + 1e-4).sqrt()
    return strength / (F.avg_pool2d(strength, 15, 1, 7, count_include_pad=False) + 0.05)
