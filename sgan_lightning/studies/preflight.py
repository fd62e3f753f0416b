"""Finds, before a sweep's first run, what would stop a later one from starting."""

from collections.abc import Sequence
from functools import cache

from sgan_lightning.console import progress, warn
from sgan_lightning.data import open_images
from sgan_lightning.runs.checks import check_launch
from sgan_lightning.studies.planning import Job, Problems


def check_jobs(jobs: Sequence[Job]) -> None:
    problems, opened, tried = Problems(), cache(open_images), set[str]()
    with progress("Checking the runs", len(jobs)) as advance:
        for job in jobs:
            with problems.of(job.name):
                check_launch(job.experiment, job.run, opened, tried)
                if job.finished and _has_new_metrics(job):
                    warn(
                        f"{job.name} has finished, and keeps the scores of its old metrics. "
                        "For the new ones, raise train.kimg or use `sgan evaluate`."
                    )
            advance(1)
    problems.refuse()


def _has_new_metrics(job: Job) -> bool:
    return job.experiment.with_absolute_paths().config["metrics"] != job.run.experiment.config["metrics"]
