"""Scores a model, or a source of images, by a set of metrics against real images."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch

from sgan_lightning import models, ranks, registry
from sgan_lightning.config import schema
from sgan_lightning.config.sections import LEARNING
from sgan_lightning.console import warn
from sgan_lightning.data import ImageSet, open_images
from sgan_lightning.devices import choose_device
from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import references
from sgan_lightning.evaluation.extractors import TimmExtractor, families_in, family
from sgan_lightning.evaluation.features import FakeFeatures, Networks, RecordedTrial
from sgan_lightning.evaluation.references import Reals, StatisticsFile
from sgan_lightning.evaluation.subjects import Generated, Stored, Subject, seeded
from sgan_lightning.files import claiming, user_path
from sgan_lightning.interfaces import Generator, Sampler
from sgan_lightning.interfaces.metric import Metric, Score
from sgan_lightning.models.drawing import Precision
from sgan_lightning.models.model import AnyModel

TURN_OFF = "Or train without scores: metrics=null."
MAX_SAMPLES = 1_000_000
USED_IN_TRAINING = "The model was trained against this network's features, so it scores too well on them."
Entries: TypeAlias = str | Metric | Sequence[str | Metric] | Mapping[str, Metric | Mapping[str, Any]]


def build_metrics(entries: Entries, **common: Any) -> dict[str, Metric]:
    """Build metrics from names, instances or a config. Each takes those `common` settings that it has."""
    if not isinstance(entries, Mapping):
        listed = [entries] if isinstance(entries, str | Metric) else entries
        entries = dict((each, {}) if isinstance(each, str) else (_name(each), each) for each in listed)
    common = {key: value for key, value in common.items() if value is not None}
    built, unused = {}, set(common)
    for entry, node in entries.items():
        if isinstance(node, Mapping):
            settings = dict(node)
            name = settings.pop("name", entry)
            known = schema.parameters(registry.load("metrics", name))
            taken = {key: value for key, value in common.items() if key in known}
            node = schema.build("metrics", name, taken | settings)
            unused -= set(known)
        if node.samples > MAX_SAMPLES:
            raise UserError(f"{entry}: {node.samples:,} samples are past the limit of {MAX_SAMPLES:,}.")
        built[entry] = node
    for key in unused:
        warn(f"'{key}' changes nothing: it is not a setting of {' or '.join(built)}.")
    return built


def score_names(metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    """Return the names of the scores that these metrics will give, each with its metric."""
    names: dict[str, Metric] = {}
    for entry, metric in metrics.items():
        names |= {_key(entry, metric, name, names): metric for name in metric.names}
    return names


def _key(entry: str, metric: Metric, name: str, taken: Container[str]) -> str:
    renamed = registry.name_of("metrics", type(metric)) not in (entry, None)
    return f"{entry}/{name}" if renamed or name in taken else name


def _name(metric: Metric) -> str:
    return registry.name_of("metrics", type(metric)) or type(metric).__name__


class Evaluator:
    """Scores generators, or sets of images, and leaves the global random state as it found it.

    Under `torch.distributed` every rank calls `score`, does its share and gets the same result.

    Args:
        metrics: The metrics, by the names of their entries in the config.
        reals: The training set or its statistics. Labels are drawn from it, and it is the default reference.
        device: Where the generator is, and where extractors run.
        seed: It fixes the latents, labels and noise, so that two scorings differ only by the generator.
        training: The plain settings of the training. Scores by a network that they name are marked.
        precision: `auto` draws the images in half precision on a GPU, and `full` in float32.
        sample: Draws an image for each real, if the generator needs more than z and a label.
    """

    def __init__(
        self,
        metrics: Mapping[str, Metric],
        reals: Reals,
        *,
        device: torch.device | str,
        seed: int = 0,
        training: Any = None,
        precision: Precision = "auto",
        sample: Sampler | None = None,
    ) -> None:
        self.metrics, self.reals, self.seed = dict(metrics), reals, seed
        self.device, self.precision, self.sample = torch.device(device), precision, sample
        self.names = score_names(self.metrics)
        self._trained_against = families_in(training)
        self._references: dict[str, tuple[Reals, ImageSet | None]] = {}
        self._said: set[str] = set()

    def main_score(self, scores: Mapping[str, Score]) -> str:
        """Name the first score or, if training used its extractor, the first other measure of quality."""
        first = next(iter(scores))
        fair = (
            name
            for name, score in scores.items()
            if not score.extractor_used_in_training
            and (name not in self.names or self.names[name].measures_quality)
        )
        return next(fair, first) if scores[first].extractor_used_in_training else first

    def check(self, subject: Generator | ImageSet, *, advice: str = TURN_OFF) -> None:
        """Fetch and try all weights, open all reference sets, and raise `UserError` if scoring would fail."""
        self._check_shapes(subject)
        generator = subject if isinstance(subject, Generator) else None
        spec, networks = subject.spec, Networks(subject.spec, torch.device("cpu"))
        shape = [spec.channels, spec.height, spec.width]
        for entry, metric in self.metrics.items():
            try:
                with seeded(self.device, self.seed):
                    metric.check(generator)
                    if (extractor := metric.extractor) is not None:
                        networks.load(extractor)
                    if isinstance(reference := self._reference(entry)[0], StatisticsFile) and extractor:
                        width = networks.extract(extractor, torch.zeros(1, *shape).byte()).shape[1]
                        reference.check(extractor.protocol(spec) | {"images": shape}, width)
            except UserError as error:
                raise UserError(f"The metric '{entry}' cannot run. {error} {advice}".strip()) from error

    def score(self, subject: Generator | ImageSet, *, repeats: int = 1) -> dict[str, Score]:
        """Return every metric's scores. Repeats take consecutive seeds, and give a mean and a spread."""
        self._check_shapes(subject)
        networks = Networks(subject.spec, self.device)
        with torch.no_grad(), _evaluating(subject):
            runs = [self._run(self._subject(subject, self.seed + run), networks) for run in range(repeats)]
        scores = {name: _mean([run[name] for run in runs]) for name in runs[0]}
        for name, score in scores.items():
            if score.caveat and name not in self._said and ranks.rank() == 0:
                warn(f"{name}: {score.caveat}")
                self._said.add(name)
        # Different processors may round differently, and ranks must agree on the best model.
        return ranks.gather(scores)[0]

    def save_statistics(self, path: Path) -> None:
        """Write the statistics of the real images, in the features of the one Fréchet distance."""
        entries = [entry for entry, each in self.metrics.items() if each.extractor and not each.needs_images]
        reference = self._reference(entries[0])[0] if len(entries) == 1 else None
        if not (isinstance(reference, ImageSet) and isinstance(self.reals, ImageSet)):
            raise UserError("To save statistics, give real images and one Fréchet distance, such as fd.")
        networks = Networks(reference.spec, self.device)
        trial = RecordedTrial.of_reals(self.metrics[entries[0]], reference, networks)
        statistics = trial.real_statistics()
        kept = {key: each for key, each in trial.protocol.items() if key not in ("samples", "seed", "range")}
        references.write_statistics(path, statistics, kept, self.reals)

    def _run(self, subject: Subject, networks: Networks) -> dict[str, Score]:
        shared = FakeFeatures(subject, self.metrics.values(), networks)
        scores: dict[str, Score] = {}
        for entry, metric in self.metrics.items():
            with seeded(self.device, subject.seed):
                reference, held_out = self._reference(entry)
                trial, extractor = RecordedTrial(metric, reference, shared, held_out), metric.extractor
                measured = metric.measure(trial)
            for name, score in measured.items():
                key = _key(entry, metric, name, scores)
                scores[key] = replace(score, protocol=trial.protocol | score.protocol)
                if isinstance(extractor, TimmExtractor) and family(extractor.model) in self._trained_against:
                    caveat = " ".join(filter(None, [USED_IN_TRAINING, score.caveat]))
                    scores[key] = replace(scores[key], extractor_used_in_training=True, caveat=caveat)
        return scores

    def _subject(self, subject: Generator | ImageSet, seed: int) -> Subject:
        if isinstance(subject, Generator):
            drawn = max((metric.samples for metric in self.metrics.values() if metric.extractor), default=0)
            return Generated(subject, self.reals, self.device, seed, self.precision, drawn, self.sample)
        return Stored(subject, self.device, seed)

    def _reference(self, entry: str) -> tuple[Reals, ImageSet | None]:
        """Return what a metric compares with, and its held-out images."""
        if entry not in self._references:
            metric = self.metrics[entry]
            reference = references.open_reference(metric, metric.reference, self.reals)
            self._references[entry] = reference, references.open_held_out(metric, reference)
        return self._references[entry]

    def _check_shapes(self, subject: Generator | ImageSet) -> None:
        ours, theirs = subject.spec, self.reals.spec
        shapes = [f"{spec.channels}×{spec.height}×{spec.width}" for spec in (ours, theirs)]
        if shapes[0] != shapes[1]:
            raise UserError(f"The images to score are {shapes[0]}, but the real ones are {shapes[1]}.")
        if isinstance(subject, Generator) and ours.classes and ours.num_classes != theirs.num_classes:
            raise UserError(
                f"The model has {ours.num_classes} classes, but the real images have {theirs.num_classes}. "
                "Labels are drawn from the real images, so score it against a set with the same classes."
            )


@contextmanager
def _evaluating(subject: Generator | ImageSet) -> Iterator[None]:
    modules = subject.modules() if isinstance(subject, Generator) else ()
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _mean(repeats: list[Score]) -> Score:
    values = np.array([score.value for score in repeats])
    return replace(
        repeats[0],
        value=float(values.mean()),
        spread=float(values.std(ddof=1)) if len(values) > 1 else None,
        protocol=repeats[0].protocol | {"repeats": len(values)},
    )


def evaluate(
    model_or_source: AnyModel,
    data: object,
    metrics: Entries = "fd",
    *,
    held_out: str | PathLike[str] | Mapping[str, Any] | None = None,
    features: str | None = None,
    samples: int | None = None,
    repeats: int = 1,
    seed: int = 0,
    device: str | torch.device = "auto",
    precision: Precision | None = None,
    save_statistics: str | PathLike[str] | None = None,
    overwrite: bool = False,
) -> dict[str, Score]:
    """Score a model, or a source of images, against real images.

    Args:
        model_or_source: A MODEL, a loaded one, or a SOURCE of images.
        data: The real images: a SOURCE, a data set or data settings. They take the size of the others.
            For a Fréchet distance, an .npz file of their `mu` and `sigma` will do.
        metrics: Plugin names, or entries with settings as in a config's `metrics`.
        held_out: Real images that training never saw, for the metrics that take them: a SOURCE or settings.
        features: The extractor, for every metric that has a choice.
        samples: How many images or paths each metric takes.
        repeats: How many seeds to score with, for a mean and a spread.
        seed: The first of those seeds.
        device: Where to compute. A loaded model stays where it is.
        precision: `auto` or `full`, as for `load`.
        save_statistics: An .npz file to write the real images' `mu` and `sigma` to.
        overwrite: Replace that file if it exists.
    """
    if repeats < 1 or seed < 0:
        raise UserError("repeats must be at least 1, and seed at least 0.")
    held_out = fspath(held_out) if isinstance(held_out, PathLike) else held_out
    if not (built := build_metrics(metrics, features=features, samples=samples, held_out=held_out)):
        raise UserError(f"Name at least one metric: {', '.join(registry.names('metrics'))}.")
    given, saved = references.as_settings(data), [user_path(save_statistics)] if save_statistics else []
    if saved and saved[0].suffix != ".npz":
        raise UserError(f"Statistics are saved as an .npz file, which {saved[0].name} is not.")
    if isinstance(model_or_source, str | PathLike) and not models.is_model(model_or_source):
        # Keep the reference in colour, or grey images would score too well against it.
        settings = {"channels": 3} | references.preparation(given) | {"source": str(model_or_source)}
        subject: Any = open_images(references.data_settings(settings))
        size = {"resolution": subject.settings.resolution, "channels": subject.settings.channels}
        reals = references.open_statistics_or_images(references.data_settings(given | size), subject.spec)
        evaluator = Evaluator(built, reals, device=choose_device(device), seed=seed)
    else:
        model = models.load(model_or_source, device, precision)
        subject = model.generator
        reals = references.open_statistics_or_images(references.as_trained(model, given), model.spec)
        lacks_labels = isinstance(reals, StatisticsFile) and reals.label_values is None
        if lacks_labels and model.label_sample is not None:
            raise UserError(
                "This model takes label vectors, which the statistics lack. "
                "Give its training images as --data, and the statistics as fd.reference=FILE."
            )
        training = [model.about.get("config", {}).get(section) for section in LEARNING]
        evaluator = Evaluator(
            built, reals, device=model.device, seed=seed, training=training, precision=model.precision
        )
    with claiming(saved, overwrite, [user_path(given["source"])]):
        evaluator.check(subject, advice="")
        for path in saved:
            evaluator.save_statistics(path)
    return evaluator.score(subject, repeats=repeats)
