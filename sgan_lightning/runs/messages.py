"""What a run says as it starts and ends."""

import math
import shlex
import time
from bisect import bisect_left

import torch
from lightning import Trainer
from torch import Tensor

from sgan_lightning.config.compose import flatten
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.schema import AUTO
from sgan_lightning.console import say, warn
from sgan_lightning.devices import own_randomness
from sgan_lightning.interfaces import Stage
from sgan_lightning.runs.folder import Run, kimg_of
from sgan_lightning.training import GANModule

LONG_HOURS = 3


def say_derived(asked: Experiment, settled: Experiment) -> None:
    values = dict(flatten(settled.config))
    derived = [
        f"{path}={values[path]}"
        for path, value in flatten(asked.config)
        if value == AUTO and values.get(path, value) != value and path != "data.reader_version"
    ]
    if derived:
        say("Derived from the data: " + " ".join(derived))


def say_start(run: Run, experiment: Experiment, module: GANModule, trainer: Trainer, kimg: float) -> None:
    devices, kind = trainer.world_size, trainer.strategy.root_device.type
    networks, end = (module.generator, module.discriminator), experiment.train.last_kimg
    sizes = [sum(parameter.numel() for parameter in network.parameters()) / 1e6 for network in networks]
    say(
        f"{f'Resuming at {kimg:g} kimg' if kimg else 'Training'} in {run.path}: "
        f"{experiment.plugin('variant')[0]} on {devices} × {kind}, "
        f"{sizes[0]:.2f}M generator and {sizes[1]:.2f}M discriminator parameters."
    )
    if kind == "cpu" and end - kimg >= 20:
        hours = cpu_seconds_per_image(module) * (end - kimg) / devices / 3.6
        if hours > LONG_HOURS:
            length = f"{hours:.0f} hours" if hours < 48 else f"{hours / 24:,.0f} days"
            warn(
                f"On this CPU, {end - kimg:,g} kimg will take roughly {length}. It is meant for a GPU. "
                "On a CPU, demo/aided or demo/fast with data.resolution=64 takes minutes."
            )
    if growing := _growing(module, end):
        warn(f"train.kimg={end:g} ends {growing}")


@torch.no_grad()
def cpu_seconds_per_image(module: GANModule) -> float:
    """From forward passes alone, since a real step can take minutes. A step costs about 4 G and 8 D."""
    spec, discriminator = module.generator.spec, module.discriminator
    count = max(1024 // spec.resolution**2 * 16, 1)
    z, labels = torch.zeros(count, module.average.z_dim), torch.eye(1, spec.num_classes).expand(count, -1)

    def timed(network: torch.nn.Module, inputs: Tensor) -> float:
        times: list[float] = []
        while len(times) < 3 and sum(times) < 2:  # the first pass is slow
            began = time.perf_counter()
            network(inputs, labels)
            times.append(time.perf_counter() - began)
        return min(times) / count

    with own_randomness(module.device, 0):
        drawing = timed(module.average, z)
        images = torch.zeros(count, spec.channels, spec.height, spec.width)
        judging = drawing if discriminator.extras else timed(discriminator.eval(), images)
    discriminator.train()
    return 4 * drawing + 8 * judging


def say_end(run: Run, module: GANModule) -> None:
    resume = f"sgan resume {shlex.quote(run.path.as_posix())}"
    kimg = kimg_of(run.checkpoints[-1]) if run.checkpoints else 0
    if not run.finished:
        say(f"Stopped, unfinished, at {kimg:g} kimg. Continue with: {resume}")
        return
    if growing := _growing(module, kimg):
        lines = [f"The run has ended at {kimg:g} kimg, {growing}"]
    elif run.record.get("stopped_early"):
        lines = [
            f"Finished early, at {kimg:g} kimg: a callback stopped it. To go on: {resume} callbacks=null"
        ]
    else:
        lines = [f"Finished at {kimg:g} kimg. To go on, raise train.kimg."]
    if best := run.record.get("best"):
        score = f"{best['name']} {best['value']:.4g}{', flattered,' * best.get('flattered', False)}"
        lines.append(f"Best model: {run.best_file} ({score} at {best['kimg']:g} kimg)")
    lines.append(f"Latest model: {run.model_file}")
    lines += [f"Last grid: {path}" for path in run.samples[-1:]]
    say("\n  ".join(lines))


def _growing(module: GANModule, kimg: float) -> str | None:
    def grown(stage: Stage) -> bool:
        return stage.resolution == module.generator.spec.resolution and stage.alpha == 1

    if grown(stage := module.stage_at(round(kimg * 1000))):
        return None
    needed = bisect_left(range(10**12), True, key=lambda images: grown(module.stage_at(images))) / 1000
    return (
        f"before the networks have grown: they have {'only begun' if stage.alpha < 1 else 'only reached'} "
        f"{stage.resolution} px, and their images are enlarged. "
        f"For the full size, raise train.kimg above {math.ceil(needed):,}."
    )
