"""`sweep`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sgan_lightning.config.layers import ConfigSource
from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import out_folder
from sgan_lightning.runs import Run
from sgan_lightning.studies.comparing import compare, is_replaceable
from sgan_lightning.studies.comparison import Comparison
from sgan_lightning.studies.dispatch import Dispatcher, placement
from sgan_lightning.studies.planning import Design, Job
from sgan_lightning.studies.preflight import check_jobs
from sgan_lightning.studies.space import Arm


@dataclass
class Sweep:
    """What `sweep` returns."""

    path: Path
    jobs: list[Job]
    failures: dict[str, str] = field(default_factory=dict)  # each failed run's name, and its log's last line
    comparison: Comparison | None = None

    @property
    def runs(self) -> list[Run]:
        return [job.run for job in self.jobs]

    @property
    def finished(self) -> bool:
        return all(job.finished for job in self.jobs)


def sweep(
    *configs: ConfigSource,
    arms: Mapping[str, Arm] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    random: Mapping[str, Any] | None = None,
    trials: int | None = None,
    out: str | os.PathLike[str] | None = None,
    devices: Sequence[str | int] = (),
    index: int | None = None,
    dry_run: bool = False,
) -> Sweep:
    """Train every run of a sweep that has not finished, and compare them.

    >>> sweep("demo/stylegan2-ada", grid={"loss": ["nonsaturating", "hinge"], "seed": [0, 1]})

    Args:
        configs: What the runs share, as `train` takes it. One may be a sweep file.
        arms: With `grid`, `random` and `trials`, what varies: see `Space`.
        out: Holds a folder for each run, and the comparison.
        devices: Train a run on each of these at once; by default one at a time, as `trainer` says.
        index: Train only this run, counting from 0, and compare nothing.
        dry_run: Check the runs, and train none.
    """
    design = Design.read(configs, {"arms": arms, "grid": grid, "random": random, "trials": trials})
    folder = out_folder(out) if out else design.default_folder()
    if Run(folder).started:
        raise UserError(f"{folder} is a run folder. Choose another --out for the sweep.")
    jobs = design.jobs(folder)
    if index is not None:
        if not 0 <= index < len(jobs):
            raise UserError(f"The sweep's runs are numbered from 0 to {len(jobs) - 1}, not {index}.")
        jobs = [jobs[index]]
    slots = [placement(device) for device in devices] or [[]]
    check_jobs(jobs)
    if dry_run:
        return Sweep(folder, jobs)

    dispatcher = Dispatcher(jobs, slots)
    dispatcher.train()
    result = Sweep(folder, jobs, dispatcher.failures)
    if index is None and not dispatcher.stop.received and any(run.started for run in result.runs):
        try:
            result.comparison = compare(*result.runs, out=folder, overwrite=is_replaceable(folder))
        except UserError as error:
            warn(f"The runs are not compared: {error}")
    return result
