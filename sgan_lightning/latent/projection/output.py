"""Writes projections as files. Those already finished are kept, so a killed command continues."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgan_lightning.data.report import some
from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming, refuse_existing, replacing, user_path, write_text
from sgan_lightning.images import captioned, to_picture
from sgan_lightning.latent.projection.projector import Images, Projection, Projector, Targets, open_targets
from sgan_lightning.models import export
from sgan_lightning.models.archive import read_archive
from sgan_lightning.models.latents import load_latents
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.model import AnyModel
from sgan_lightning.models.outputs import digest, is_tool_output, save_picture

LATENT, PROJECTED, TARGET = "latent.npz", "projected.png", "target.png"
ERRORS, SHEET, TUNED = "errors.json", "sheet.png", "tuned.safetensors"
SHEET_IMAGES = 16


def write_projections(
    model: AnyModel, images: Images, out: str | Path, *, overwrite: bool = False, **options: Any
) -> dict[str, Any]:
    """Project as `project` does, but into the folder `out`. Return what its errors.json holds."""
    projector, out = Projector.of(model, **options), user_path(out)
    sources = [projector.model.path, user_path(images) if isinstance(images, str | Path) else None]
    if sources[1]:
        _refuse_overlap(sources[1].resolve(), out.resolve())
    folder = _Folder(out, projector, open_targets(projector.model, images))
    # `fill` decides which existing files may stay, since a repeated command continues.
    with claiming([out / ERRORS, *[out / TUNED] * bool(projector.tune_steps)], True, filter(None, sources)):
        errors, sheet = {}, list[Tensor]()
        for found in folder.fill(overwrite):
            entry: dict[str, Any] = {"psnr": found.psnr, "lpips": found.lpips, "class": found.label}
            entry |= {"familiarity": found.familiarity, "verdict": found.verdict, "warning": found.warning}
            errors[found.name] = {key: value for key, value in entry.items() if value is not None}
            sheet = [*sheet, torch.stack([found.target, found.pixels])][:SHEET_IMAGES]
        report = projector.settings | {"images": {name: errors[name] for name in folder.targets.names}}
        if projector.attribute:
            report["thresholds"] = asdict(projector.thresholds)
        if overwrite:
            folder.remove_earlier({path.resolve() for path in sources if path})
        write_text(out / ERRORS, json.dumps(report, indent=2))
        pairs = captioned(torch.stack(sheet, 1).flatten(0, 1), [""] * len(sheet), ["target", "projected"])
        save_picture(projector.model, pairs, out / SHEET)
    return report


class _Folder:
    def __init__(self, path: Path, projector: Projector, targets: Targets) -> None:
        self.path, self.projector, self.targets = path, projector, targets

    def file(self, name: str, kind: str) -> Path:
        return self.path / (kind if self.targets.is_one_file else f"{name}.{kind}")

    def fill(self, overwrite: bool) -> Iterator[Projection]:
        """Write the projections, after checking that no existing file would be lost."""
        projector, names = self.projector, self.targets.names
        kept = [] if overwrite else self._finished()
        for row in kept:
            latent = load_latents(self.file(names[row], LATENT), projector.model)
            found = projector.measured(names[row], latent, self.targets.read([row])[0])
            yield self._write_pictures(projector.judged(found))
        todo = sorted(set(range(len(names))) - set(kept))
        for index, found in enumerate(projector.project(self.targets, todo) if todo else ()):
            if projector.tune_steps and index == 0:
                export(found.model, "safetensors", self.path / TUNED, overwrite=True)
            self._write_latent(found)
            yield self._write_pictures(found)

    def remove_earlier(self, sources: set[Path]) -> None:
        """Remove the files of the job that errors.json lists, unless this one has taken their place."""
        try:
            earlier = json.loads((self.path / ERRORS).read_bytes())
            names, was_tuned = list(earlier["images"]), earlier["tune_steps"]
        except (OSError, ValueError, KeyError, TypeError):  # no job's report
            return
        kept = sources | {self.file(name, LATENT).resolve() for name in self.targets.names}
        surplus = [self.path / TUNED] if was_tuned and not self.projector.tune_steps else []
        for prefix in [f"{name}." for name in names] + [""] * (len(names) == 1):
            latent, projected, target = (self.path / (prefix + kind) for kind in (LATENT, PROJECTED, TARGET))
            if latent.resolve() not in kept and is_tool_output(latent) and _settings_of(latent):
                surplus += [latent, target, *filter(is_tool_output, [projected])]
        for path in surplus:
            if path.resolve() not in sources and path.resolve().is_relative_to(self.path.resolve()):
                path.unlink(missing_ok=True)

    def _finished(self) -> list[int]:
        """Return the rows that are already saved with these settings. Other files in the way are errors."""
        rows, others = [], []
        for row, name in enumerate(self.targets.names):
            if self._is_finished(row):
                rows.append(row)
            else:
                others += [self.file(name, kind) for kind in (PROJECTED, LATENT, TARGET)]
        if not rows:
            others += [self.path / name for name in (ERRORS, SHEET, TUNED)]
        elif (sheet := self.path / SHEET).exists() and not is_tool_output(sheet):
            others.append(sheet)
        refuse_existing(others, overwrite=False)
        if (errors := self.path / ERRORS).exists():
            self._refuse_shorter_report(errors)
        return rows

    def _refuse_shorter_report(self, path: Path) -> None:
        with damage_reported(path):
            earlier = json.loads(path.read_bytes())
            left_out = sorted(set(earlier["images"]) - set(self.targets.names))
        if left_out or ("thresholds" in earlier and not self.projector.attribute):
            lost = f"the errors of {some(left_out)}" if left_out else "the verdicts of --attribute"
            raise UserError(f"{path} holds {lost}, which this command would drop. Move it away first.")

    def _is_finished(self, row: int) -> bool:
        """Tell whether an image is saved already. Tuning depends on all the images, so it starts again."""
        path = self.file(self.targets.names[row], LATENT)
        if self.projector.tune_steps or not path.exists():
            return False
        # Attribution's search, with its further starts, also serves a plain one.
        return self._record(self.targets.read([row])[0])["projection"].items() <= _settings_of(path).items()

    def _record(self, target: Tensor) -> dict[str, Any]:
        return {"projection": self.projector.settings | {"target": digest(target)}}

    def _write_latent(self, found: Projection) -> None:
        """Remove the old pictures first, so that a kill cannot leave them beside a new latent."""
        for kind in (PROJECTED, TARGET):
            self.file(found.name, kind).unlink(missing_ok=True)
        about = found.latent.about | self._record(found.target)
        replace(found.latent, about=about).save(self.file(found.name, LATENT))

    def _write_pictures(self, found: Projection) -> Projection:
        """Write only the missing pictures, since the user may have edited the others."""
        projected, target = self.file(found.name, PROJECTED), self.file(found.name, TARGET)
        if not projected.exists():
            save_picture(found.model, to_picture(found.pixels), projected)
        if not target.exists():
            with replacing(target) as scratch:
                to_picture(found.target).save(scratch, "PNG")  # a real picture, so not marked as synthetic
        return found


def _refuse_overlap(source: Path, out: Path) -> None:
    if source.is_dir() and out.is_relative_to(source):
        raise UserError(f"{out} is inside the images, and would be read with them. Choose a place outside.")
    if source in (out / name for name in (PROJECTED, TARGET, SHEET)):
        raise UserError(f"Projecting into {out} would replace {source.name} itself. Choose another folder.")


def _settings_of(latent: Path) -> dict[str, Any]:
    return read_archive(latent)[1].get("about", {}).get("projection", {})
