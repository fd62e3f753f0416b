"""The contract of metrics."""

import json
import math

from sgan_lightning.data import DataSettings, open_images
from sgan_lightning.evaluation import Evaluator
from sgan_lightning.interfaces import Generator, ImageSpec, Metric, Score, Trial
from sgan_lightning.testing.probes import changed_since, seeded, state_of
from sgan_lightning.testing.toys import ToyGenerator

REALS = 100


@seeded()
def check_metric(metric: Metric, generator: Generator | None = None) -> None:
    """Check that it scores a generator, by default a toy, repeatably and without changing it.

    Give the metric few samples, and set its `extractor` to a `ToyExtractor()` to spare a download.
    """
    assert isinstance(metric, Metric), "A metric must be a child of `Metric`."
    assert isinstance(getattr(metric, "samples", None), int), "A metric must set `samples`."
    generator = generator or ToyGenerator(ImageSpec(1, 16, 16))
    spec, state = generator.spec, state_of(generator)
    settings = DataSettings(
        source="sample",
        resolution=(spec.height, spec.width),
        channels=spec.channels,  # type: ignore[arg-type]
        conditional=bool(spec.classes),
        max_images=REALS,
    )
    evaluator = Evaluator({"tested": _Inspected(metric)}, open_images(settings), device="cpu")
    evaluator.check(generator, advice="")
    scores = evaluator.score(generator)
    first = list(scores)[: len(metric.names)]
    assert metric.names == first, "`names` must list the scores that `measure` returns."
    assert not changed_since(state, generator), "A metric must leave the generator as it found it."
    assert evaluator.score(generator) == scores, "Two scorings differ. Draw from torch's global generator."


class _Inspected(Metric):
    """Looks at a metric's scores before the evaluator relies on them."""

    def __init__(self, metric: Metric) -> None:
        self.metric, self.samples, self.extractor = metric, metric.samples, metric.extractor
        self.reference, self.held_out, self.labelled = metric.reference, metric.held_out, metric.labelled

    def check(self, generator: Generator | None) -> None:
        self.metric.check(generator)

    def measure(self, trial: Trial) -> dict[str, Score]:
        scores = self.metric.measure(trial)
        assert isinstance(scores, dict) and scores, "`measure` must return at least one score, by name."
        for name, score in scores.items():
            assert isinstance(score, Score), f"'{name}' must be a `Score`, not {type(score).__name__}."
            assert math.isfinite(score.value), f"'{name}' must be finite."
            try:
                json.dumps([score.value, score.protocol])
            except TypeError as error:
                raise AssertionError(f"The value and protocol of '{name}' must be JSON: {error}") from error
        return scores
