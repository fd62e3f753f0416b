"""`directions`. To add a method, write a function of a `Search` and list it in `METHODS`."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning import console
from sgan_lightning.console import progress
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.files import claiming, refuse_existing, user_path
from sgan_lightning.latent.direction import Direction
from sgan_lightning.latent.discovery import interfacegan, text
from sgan_lightning.latent.discovery.annotations import Labels, read_labels
from sgan_lightning.latent.editing import STRENGTHS, strength_sheet, sweep
from sgan_lightning.latent.projection.search import Progress
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.drawing import Precision
from sgan_lightning.models.latents import Latents, Sample, sample_latents
from sgan_lightning.models.layers import Layers, rows_of
from sgan_lightning.models.model import AnyModel, Model, load
from sgan_lightning.models.outputs import remove_earlier, save_picture
from sgan_lightning.models.points import Points, gather, parse_numbers
from sgan_lightning.models.reading import RUN_MODEL

OVERVIEW_ROWS = 16

Found: TypeAlias = dict[str, tuple[Tensor, dict[str, Any]]]  # vectors by name, each with what is known of it


@dataclass
class Search:
    """The options of `directions`, as a method gets them.

    Args:
        count: How many directions to find. InterFaceGAN and text find one.
        dimensions: Which axes of W that method takes. The default is those that vary most.
        attribute: What the direction leads to: an attribute for InterFaceGAN, or a prompt.
        against: What it leads away from. The default is everything else.
        keep: The attributes that it should leave as they are.
        labels: Labelled latents: a CSV file, a folder of class folders, or latents by their class's name.
        classifier: In place of labels, an ONNX file or a function from uint8 images to logits.
        data: In place of either, labelled real images to fit a classifier to. Without any of the three,
            the attributes are a conditional model's own classes.
        features: The extractor that such a classifier is fitted on.
        weights: A local file of CLIP's weights, or of that extractor's, in place of a download.
        layers: The layers that the directions edit by default, and whose weights SeFa reads.
        label: Learn from this class alone.
        samples: How many random latents to learn from.
        psi: The truncation of the seeds that are shown or labelled.
        progress: Shows the progress of a text search, like `console.progress`.
    """

    model: Model
    method: str
    count: int = 8
    dimensions: Sequence[int] | str | None = None
    attribute: str | None = None
    against: str | None = None
    keep: str | Sequence[str] = ()
    labels: Labels | None = None
    classifier: interfacegan.Classifier | str | Path | None = None
    data: str | Path | None = None
    features: str = "resnet18"
    weights: str | None = None
    layers: Layers | None = None
    label: Label = None
    samples: int = 5000
    psi: float = 1
    progress: Progress = console.progress

    def __post_init__(self) -> None:
        method = self.method
        sources = sum(each is not None for each in (self.labels, self.classifier, self.data))
        if method not in METHODS:
            raise UserError(f"There is no method '{method}'. {suggest(method, METHODS)}")
        if method not in ("interfacegan", "text") and (self.attribute is not None or self.against):
            raise UserError("--attribute and --against are for --method interfacegan or --method text.")
        if method != "interfacegan" and (self.keep or sources):
            raise UserError("--keep, --labels, --classifier and --data are for --method interfacegan.")
        if method != "dimensions" and self.dimensions:
            raise UserError("A choice of dimensions is for --method dimensions.")
        if method in ("ganspace", "dimensions") and not self.model.has_w:
            raise UserError(
                f"This model has no W space, which {method} needs. Use sefa, interfacegan or text."
            )
        if sources > 1:
            raise UserError("Give one of labels, a classifier and data.")
        if self.count < 1 or not 100 <= self.samples <= 500_000:
            raise UserError("The count must be 1 or more, and the samples from 100 to 500,000.")
        layers = self.layers
        self.rows = None if layers is None else rows_of(self.model.style_generator("--layers"), layers)
        title = f"{self.against} to {self.attribute}" if self.against else self.attribute or method
        self.title = re.sub(r"\W+", "-", title.lower()).strip("-")[:80] or "direction"

    @cached_property
    def sample(self) -> Sample:
        return sample_latents(self.model, self.samples, self.label)

    def scaled(self, unit: Tensor, share: Tensor) -> tuple[Tensor, dict[str, Any]]:
        """Make a unit vector as long as the sample's standard deviation along it."""
        return unit * (self.sample.codes @ unit).std(), {"share": share.item()}


def by_components(search: Search) -> Found:
    """Find GANSpace's or SeFa's directions. Their signs are arbitrary, so a run's checkpoints share them."""
    if search.method == "sefa":
        vectors, shares = _sefa(search.model, search.rows)
    else:  # the principal components of W (Härkönen et al., 2020)
        vectors, shares = _eigenvectors(search.sample.codes.T.cov())
    ranks = range(min(search.count, len(vectors)))
    if latest := _model_of_run(search.model):
        for rank, (reference, _) in enumerate(by_components(replace(search, model=latest)).values()):
            vectors[rank] *= -1 if vectors[rank] @ reference < 0 else 1
    return {f"{search.method}{rank:02d}": search.scaled(vectors[rank], shares[rank]) for rank in ranks}


def _sefa(model: Model, rows: Sequence[int] | None) -> tuple[Tensor, Tensor]:
    """Return AᵀA's eigenvectors, where A stacks the weights that read the latent (Shen and Zhou, 2021)."""
    weights = _reading_weights(model, rows)
    if not weights:
        raise UserError("SeFa needs a dense layer that reads the latent, and these layers have none.")
    stacked = F.normalize(torch.cat(weights).cpu())  # so that all units weigh the same
    return _eigenvectors(stacked.T @ stacked)


def _eigenvectors(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unit eigenvectors as rows, the most important first, and their shares of the trace."""
    values, columns = torch.linalg.eigh(matrix.double())
    vectors = columns.T.flip(0)
    # A sign is arbitrary, and would otherwise differ between machines.
    vectors *= vectors.gather(1, vectors.abs().argmax(1, keepdim=True)).sign()
    return vectors.float(), (values.flip(0) / values.sum()).float()


@torch.no_grad()
def _reading_weights(model: Model, rows: Sequence[int] | None) -> list[Tensor]:
    """Find the matrices that read those rows of ws, or z, by watching the generator run."""
    weights: list[Tensor] = []

    def watch(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        given, weight, size = inputs[0] if inputs else None, module.get_parameter("weight"), wanted.shape[1]
        if not isinstance(given, Tensor) or given.shape != (1, weight.shape[1]) or given.shape[1] < size:
            return
        # Labels may follow the latent, and a normalisation may scale it.
        if F.cosine_similarity(given[:, :size], wanted).max() > 0.9999:
            weights.append(weight[:, :size])

    with ExitStack() as hooks:
        for name, parameter in model.generator.named_parameters():
            owner, _, kind = name.rpartition(".")
            if kind == "weight" and parameter.ndim == 2:
                hooks.enter_context(model.generator.get_submodule(owner).register_forward_pre_hook(watch))
        if model.has_w:
            generator = model.style_generator("SeFa")
            ws = torch.randn(generator.num_ws, generator.w_dim, generator=torch.Generator().manual_seed(0))
            ws = ws.to(model.device)
            wanted = ws if rows is None else ws[list(rows)]
            model.synthesize(ws[None])
        else:
            wanted = model.latents([0])
            model.forward(wanted, model.labels([0]))
    return weights


def by_dimensions(search: Search) -> Found:
    variances, order = search.sample.codes.var(0).sort(descending=True, stable=True)
    axes, shares, given = order.tolist(), variances / variances.sum(), search.dimensions
    chosen = (parse_numbers(given) if isinstance(given, str) else given) or axes[: search.count]
    if not set(chosen) <= set(axes):
        raise UserError(f"This model's dimensions run from 0 to {len(axes) - 1}.")
    units = torch.eye(len(axes))
    return {f"w{axis:03d}": search.scaled(units[axis], shares[axes.index(axis)]) for axis in chosen}


def by_interfacegan(search: Search) -> Found:
    if not search.attribute:
        raise UserError("InterFaceGAN needs an attribute to find, such as --attribute smiling.")
    model, classifier = search.model, search.classifier
    keep = [search.keep] if isinstance(search.keep, str) else list(search.keep or ())
    names = [search.attribute, *filter(None, [search.against]), *keep]
    if search.data is not None:
        classifier = interfacegan.fit_classifier(model, search.data, search.features, search.weights, names)
    if classifier is not None:
        labelled = interfacegan.classify(model, search.sample, classifier, names)
    elif search.labels is not None:
        labelled = read_labels(model, search.labels, names, search.label, search.psi)
    else:
        labelled = interfacegan.own_classes(model, search.sample)
    return {search.title: interfacegan.interfacegan(labelled, search.attribute, search.against, keep)}


def by_text(search: Search) -> Found:
    text.check_prompts(search.attribute, search.against)
    clip = text.CLIP(text.clip_weights(search.weights), search.model.device)
    prompt, neutral = clip.of_text(str(search.attribute)), clip.of_text(text.NEUTRAL)
    against = clip.of_text(search.against) if search.against else neutral
    named, latents = (against if search.against else prompt) - neutral, search.sample.latents[: text.IMAGES]
    with search.progress("Following the prompt", text.IMAGES + text.STEPS, "steps") as advance:
        loss = text.PromptLoss(search.model, latents, clip, prompt - against, named, advance)
        vector, rows = text.text_direction(loss, search.sample, search.rows, advance)
    return {search.title: (vector, {"attribute": search.attribute, "against": search.against, "rows": rows})}


METHODS: dict[str, Callable[[Search], Found]] = {
    "ganspace": by_components,
    "sefa": by_components,
    "dimensions": by_dimensions,
    "interfacegan": by_interfacegan,
    "text": by_text,
}


def directions(
    model: AnyModel,
    method: str = "ganspace",
    *,
    shown: Points = range(4),
    out: str | Path | None = None,
    overwrite: bool = False,
    device: str | torch.device = "auto",
    precision: Precision | None = None,
    **options: Any,
) -> list[Direction]:
    """Find directions to edit along, and return them with the most important first.

    Args:
        model: A MODEL, or a loaded one.
        method: One of ganspace, sefa, dimensions, interfacegan and text.
        shown: The seeds or latents in the contact sheets.
        out: A folder for each direction's file and contact sheet.
        overwrite: Replace what an earlier search by this method wrote.
        **options: The fields of `Search`, such as `count` and `attribute`.
    """
    search = Search(model := load(model, device, precision), method, **options)
    examples = gather(model, shown, label=search.label, psi=search.psi)
    with claiming([] if out is None else [user_path(out) / f"{search.title}.png"], overwrite):
        new = partial(Direction, in_z=not model.has_w, layers=search.rows, model=model.fingerprint)
        found = [
            new(name=name, vector=vector, about={"method": method, **about})
            for name, (vector, about) in METHODS[method](search).items()
        ]
        if out is not None:
            _write(search, found, examples, user_path(out), overwrite)
    return found


def _model_of_run(model: Model) -> Model | None:
    """Return the latest model of the run that holds this checkpoint, if it has the same shape."""
    if model.path is None:
        return None
    folder = model.path.parent
    run = folder.parent if folder.name == "checkpoints" else folder
    if not all((run / name).is_file() for name in ("run.json", RUN_MODEL)) or model.path == run / RUN_MODEL:
        return None
    latest = load(run, model.device)
    alike = (latest.spec, latest.generator.settings) == (model.spec, model.generator.settings)
    return latest if alike else None


def _write(search: Search, found: list[Direction], shown: Latents, out: Path, overwrite: bool) -> None:
    model, names = search.model, [direction.name for direction in found]
    refuse_existing((out / f"{name}{suffix}" for name in names for suffix in (".npz", ".png")), overwrite)
    firsts: list[Tensor] = []
    with progress("Drawing contact sheets", len(found), "sheets") as advance:
        for direction in found:
            pixels = sweep(model, shown, direction, STRENGTHS, None)
            direction.save(out / f"{direction.name}.npz")
            save_picture(model, strength_sheet(pixels, STRENGTHS), out / f"{direction.name}.png")
            firsts = [*firsts, pixels[0].clone()][:OVERVIEW_ROWS]
            advance(1)
    if search.title not in names:
        overview = strength_sheet(torch.stack(firsts), STRENGTHS, names[:OVERVIEW_ROWS])
        save_picture(model, overview, out / f"{search.title}.png")
        if overwrite:  # an earlier search may have found more, whose names are numbered like these
            others = rf"(?!({'|'.join(names)})\.){names[0].rstrip('0123456789')}\d+\.npz"
            for path in remove_earlier(out, others):
                remove_earlier(out, rf"{path.stem}\.png")
