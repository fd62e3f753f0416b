"""Averages of the generator whose length is chosen after training (Karras et al., 2024, section 3).

An average that ends at T weighs the generator of time t by t^γ. Its length is the standard deviation of that
profile as a share of T. Snapshots of a few such averages combine, by least squares, into one of any length.

    python -m sgan_plugins.power_averages RUN 0.07 model.safetensors
"""

import os
import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, cast

import numpy as np
import torch
import typer
from lightning import LightningModule, Trainer
from pydantic import Field, PositiveFloat
from torch import Tensor

from sgan_lightning.callbacks.base import Writer, gan
from sgan_lightning.callbacks.checkpoints import copy_model, copy_to_host
from sgan_lightning.console import say, warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming, user_path
from sgan_lightning.interfaces import Snapshot
from sgan_lightning.models import restore, save
from sgan_lightning.models.native import SafetensorsFormat
from sgan_lightning.runs.folder import Run
from sgan_lightning.runs.recorder import new_earlier_folder
from sgan_lightning.training import GANModule
from sgan_lightning.training.publishing import warn_on_error

FOLDER = "averages"
SHORTEST, LONGEST = 0.001, 0.28  # an even weight on all of a run has the length 0.289
KEPT_SPAN = 20  # snapshots from the run's first twentieth add next to nothing to any average
LARGEST_MISFIT = 0.25


class Profile(NamedTuple):
    end: int  # in images
    length: float

    @property
    def file_name(self) -> str:
        return f"{self.end:010d}-{self.length}.safetensors"


@cache
def exponent(length: float) -> float:
    """Return the γ for which length² = (γ + 1) / ((γ + 2)² (γ + 3))."""
    gamma = np.polynomial.Polynomial([0, 1])
    return float((length**2 * (gamma + 2) ** 2 * (gamma + 3) - (gamma + 1)).roots().real.max())


def overlap(a: Profile, b: Profile) -> float:
    """Return the integral of the two profiles' product."""
    early, late = sorted((a, b))
    i, j = exponent(early.length), exponent(late.length)
    return (i + 1) * (j + 1) / (i + j + 1) * (early.end / late.end) ** j / late.end


def combine(stored: list[Profile], wanted: Profile) -> tuple[np.ndarray, float]:
    """Return the snapshots' weights, which sum to 1, and the relative error of the profile that they make."""
    gram = np.array([[overlap(a, b) for b in stored] for a in stored])
    target = np.array([overlap(a, wanted) for a in stored])
    # The cut keeps nearly equal snapshots from getting huge weights of opposite sign.
    weights = np.linalg.lstsq(gram, target, rcond=1e-8)[0]
    weights /= weights.sum()
    squared_error = 1 + weights @ (gram @ weights - 2 * target) / overlap(wanted, wanted)
    return weights, max(squared_error, 0) ** 0.5


def stored_in(folder: Path) -> list[Profile]:
    names = (path.stem.split("-") for path in folder.glob("[0-9]" * 10 + "-0.*.safetensors"))
    return sorted(Profile(int(end), float(length)) for end, length in names)


class PowerAverages(Writer):
    """Keeps snapshots in `averages/`, from which an average of any length can be made after training.

    Args:
        lengths: The lengths of the averages that are tracked, as shares of the run so far.
        spacing: Snapshots are taken each time the run has grown by this share, and when it stops.
    """

    def __init__(
        self,
        *,
        lengths: tuple[Annotated[float, Field(ge=SHORTEST, le=LONGEST)], ...] = (0.05, 0.1),
        spacing: PositiveFloat = 0.1,
    ) -> None:
        if not lengths or not all(SHORTEST <= length <= LONGEST for length in lengths):
            raise UserError(f"Power averages need one or more lengths from {SHORTEST} to {LONGEST}.")
        self.lengths, self.spacing = lengths, spacing
        self.averages: dict[float, list[Tensor]] = {}
        self.images = 0  # that the averages cover
        self.due_at = 1000.0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = gan(pl_module)
        self.folder, self.step_began_at = Path(trainer.default_root_dir) / FOLDER, module.clock.images
        if self.averages and self.averages.keys() != set(self.lengths):
            raise UserError(f"This run's power averages have the lengths {list(self.averages)}. Keep those.")
        if trainer.is_global_zero:
            self._tidy(module)
        initial = list(module.generator.parameters())
        self.averages = {
            length: [
                each.detach().to(module.device, copy=True) for each in self.averages.get(length, initial)
            ]
            for length in self.lengths
        }

    def _tidy(self, module: GANModule) -> None:
        """Leave only the snapshots that an unbroken run would have taken by now."""
        stored = stored_in(self.folder)
        if self.images:
            # One that was taken only because training stopped would change every later average.
            last_kept = self.images - (self.due_at != self.images * (1 + self.spacing))
            self._remove([profile for profile in stored if profile.end > last_kept])
            return
        if stored and "config" not in module.about:  # outside a run, the folder may be anyone's
            raise UserError(f"{self.folder} holds another fit's averages. Choose a new default_root_dir.")
        if module.clock.images:
            warn(
                f"The power averages begin at {module.clock.kimg:g} kimg. Lengths are shares of what follows."
            )
        if stored:
            earlier = new_earlier_folder(self.folder.parent)
            say(f"The earlier snapshots of averages are kept in {self.folder.rename(earlier / FOLDER)}.")

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        module, before = gan(pl_module), self.images
        self.images += module.clock.images - self.step_began_at
        self.step_began_at = module.clock.images
        parameters: list[Tensor] = list(module.generator.parameters())
        for length, average in self.averages.items():
            torch._foreach_lerp_(average, parameters, 1 - (before / self.images) ** (exponent(length) + 1))
        if self.images >= self.due_at:
            self.due_at = self.images * (1 + self.spacing)
            self._snapshot(trainer, module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.images:
            self._snapshot(trainer, gan(pl_module))
        self.wait()

    def _snapshot(self, trainer: Trainer, module: GANModule) -> None:
        """Save each average as a model file, with the generator's present buffers."""
        if trainer.is_global_zero:
            names = [name for name, _ in module.generator.named_parameters()]
            averages = {
                Profile(self.images, length): copy_to_host(dict(zip(names, tensors, strict=True)))
                for length, tensors in self.averages.items()
            }
            self.write_later(trainer, partial(self._write, copy_model(module), averages))

    @warn_on_error("Writing the power averages")
    def _write(self, model: Snapshot, averages: dict[Profile, dict[str, Tensor]]) -> None:
        about = {key: value for key, value in model.about.items() if key != "scores"}
        for profile, weights in averages.items():
            generator = replace(model.generator, state=model.generator.state | weights)
            snapshot = Snapshot(model.spec, generator, about=about | {"average_length": profile.length})
            SafetensorsFormat().write(snapshot, self.folder / profile.file_name)
        self._remove([each for each in stored_in(self.folder) if each.end < profile.end / KEPT_SPAN])

    def _remove(self, profiles: list[Profile]) -> None:
        for profile in profiles:
            (self.folder / profile.file_name).unlink()

    def state_dict(self) -> dict[str, Any]:
        return {"averages": self.averages, "images": self.images, "due_at": self.due_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


def write_average(
    run: str | os.PathLike[str], length: float, out: str | os.PathLike[str], *, overwrite: bool = False
) -> None:
    """Write the model whose average has this length. `run` is a run folder, or a folder of its snapshots."""
    given, path = user_path(run), user_path(out)
    folder = given if stored_in(given) else given / FOLDER
    if not (stored := stored_in(folder)):
        raise UserError(f"{folder} holds no snapshots. Train with callbacks.power_averages={{}}.")
    newest = _read(folder, stored[-1])
    if (kimg := newest.about["kimg"]) < Run(given).kimg:
        raise UserError(
            f"{given} has trained to {Run(given).kimg:g} kimg, but its snapshots end at {kimg:g}. "
            f"For the average at {kimg:g} kimg, give {folder} in place of the run."
        )
    if not SHORTEST <= length <= LONGEST:
        raise UserError(f"The length is a share of the run from {SHORTEST} to {LONGEST}, not {length}.")
    if path.suffix != ".safetensors":
        raise UserError(f"{path} must end in .safetensors. `sgan export` turns that into other formats.")
    own = Run(folder.resolve().parent)
    if path.resolve() in (own.model_file, own.best_file, *own.path.glob("best-*.safetensors")):
        raise UserError(f"{path} is the place of the run's own model. Choose another name.")
    weights, misfit = combine(stored, Profile(stored[-1].end, length))
    if misfit > LARGEST_MISFIT:
        raise UserError(
            f"The snapshots in {folder} miss an average of length {length} by {misfit:.0%}. "
            f"Choose one nearer to {stored[-1].length}."
        )
    with claiming([path], overwrite, [folder / profile.file_name for profile in stored]):
        SafetensorsFormat().write(
            _weighted_sum(folder, dict(zip(stored, weights, strict=True)), newest, length), path
        )
    say(f"Wrote {path}, the average at {kimg:g} kimg.")


def _weighted_sum(folder: Path, weights: dict[Profile, float], newest: Snapshot, length: float) -> Snapshot:
    """Add up the snapshots' parameters, one file at a time. The buffers are the newest snapshot's."""
    generator = restore("generators", newest.generator, newest.spec)
    sums = {name: torch.zeros(each.shape, dtype=torch.float64) for name, each in generator.named_parameters()}
    for profile, weight in weights.items():
        state = _read(folder, profile).generator.state
        for name, total in sums.items():
            total.add_(state[name], alpha=weight)
    generator.load_state_dict(newest.generator.state | sums)
    return Snapshot(newest.spec, save(generator), about=newest.about | {"average_length": length})


def _read(folder: Path, profile: Profile) -> Snapshot:
    return cast(Snapshot, SafetensorsFormat().read(folder / profile.file_name))


def main(run: Path, length: float, out: Path, overwrite: bool = False) -> None:
    """Write the model of RUN whose average has this LENGTH, a share of the run such as 0.07, to OUT."""
    try:
        write_average(run, length, out, overwrite=overwrite)
    except (UserError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    typer.run(main)
