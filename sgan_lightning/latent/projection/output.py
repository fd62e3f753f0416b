"""Projections as files. Those already finished are kept, so a killed command continues."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sgan_lightning.data.report import some
from sgan_lightning.errors import UserError
from sgan_lightning.files import refuse_existing, replacing, user_path, write_text
from sgan_lightning.images import to_picture
from sgan_lightning.latent.archive import read_archive
from sgan_lightning.latent.latents import load_latents
from sgan_lightning.latent.points import AnyModel, opened
from sgan_lightning.latent.projection.projector import Projector
from sgan_lightning.latent.projection.result import Projection
from sgan_lightning.latent.projection.targets import Images, Targets, open_targets
from sgan_lightning.latent.sheets import captioned, save_picture
from sgan_lightning.models import export
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.output.provenance import read_provenance

LATENT, PROJECTED, TARGET = "latent.npz", "projected.png", "target.png"
ERRORS, SHEET, TUNED = "errors.json", "sheet.png", "tuned.safetensors"
SHEET_IMAGES = 16


def write_projections(
    model: AnyModel, images: Images, out: str | Path, *, overwrite: bool = False, **options: Any
) -> dict[str, Any]:
    """As `project`, but into a folder, one batch at a time. Returns what errors.json holds."""
    projector = Projector(opened(model), **options)
    out = user_path(out)
    refuse_existing([out / ERRORS], overwrite=True)
    if projector.tune_steps:
        refuse_existing([out / TUNED], True, filter(None, [projector.model.path]))
    if isinstance(images, str | Path):
        _refuse_overlap(user_path(images).resolve(), out.resolve())
    folder = _Folder(out, projector, open_targets(projector.model, images))
    errors = {}
    sheet: list[Tensor] = []
    for found in folder.fill(overwrite):
        errors[found.name] = {"psnr": found.psnr, "lpips": found.lpips} | _class_and_verdict(found)
        if len(sheet) < SHEET_IMAGES:
            sheet.append(torch.stack([found.target, found.pixels]))
    report = projector.settings | {"images": {name: errors[name] for name in folder.targets.names}}
    if projector.attribute:
        report["thresholds"] = asdict(projector.thresholds)
    if overwrite:
        sources = [projector.model.path, user_path(images) if isinstance(images, str | Path) else None]
        folder.remove_earlier({path.resolve() for path in sources if path})
    write_text(out / ERRORS, json.dumps(report, indent=2))
    pairs = torch.stack(sheet, 1).flatten(0, 1)
    save_picture(projector.model, captioned(pairs, [""] * len(sheet), ["target", "projected"]), out / SHEET)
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
            target = self.targets.read([row])[0]
            found = Projection.of(names[row], projector.model, latent, target, projector.lpips)
            yield self._write_pictures(projector.judged(found))
        self.path.mkdir(parents=True, exist_ok=True)
        todo = sorted(set(range(len(names))) - set(kept))
        for index, found in enumerate(projector.project(self.targets, todo) if todo else ()):
            if projector.tune_steps and index == 0:
                export(found.model, "safetensors", self.path / TUNED, overwrite=True)
            self._write_latent(found)
            yield self._write_pictures(found)

    def remove_earlier(self, sources: set[Path]) -> None:
        """The files of the job that errors.json lists, where this one has not taken their place."""
        try:
            earlier = json.loads((self.path / ERRORS).read_bytes())
            names, was_tuned = list(earlier["images"]), earlier["tune_steps"]
        except (OSError, ValueError, KeyError, TypeError):  # no job's report
            return
        kept = sources | {self.file(name, LATENT).resolve() for name in self.targets.names}
        surplus = [self.path / TUNED] if was_tuned and not self.projector.tune_steps else []
        for prefix in [f"{name}." for name in names] + [""] * (len(names) == 1):
            latent, projected, target = (
                self.path / f"{prefix}{kind}" for kind in (LATENT, PROJECTED, TARGET)
            )
            with suppress(UserError):  # gone, or not ours
                if latent.resolve() not in kept and "projection" in read_archive(latent)[1].get("about", {}):
                    is_ours = projected.is_file() and read_provenance(projected) is not None
                    surplus += [latent, target, *[projected] * is_ours]
        for path in surplus:
            if path.resolve() not in sources and path.resolve().is_relative_to(self.path.resolve()):
                path.unlink(missing_ok=True)

    def _finished(self) -> list[int]:
        """The rows already saved with these settings. Other files in the way are errors."""
        rows, others = [], []
        for row, name in enumerate(self.targets.names):
            if self._is_finished(row):
                rows.append(row)
            else:
                others += [self.file(name, kind) for kind in (PROJECTED, LATENT, TARGET)]
        if not rows:
            others += [self.path / name for name in (ERRORS, SHEET, TUNED)]
        elif (sheet := self.path / SHEET).exists() and read_provenance(sheet) is None:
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
        """Whether it is saved already. Never with tuning, which depends on all the images together."""
        path = self.file(self.targets.names[row], LATENT)
        if self.projector.tune_steps or not path.exists():
            return False
        saved = read_archive(path)[1].get("about", {}).get("projection", {})
        # Attribution's search, with its further starts, also serves a plain one.
        return self._record(self.targets.read([row])[0])["projection"].items() <= saved.items()

    def _record(self, target: Tensor) -> dict[str, Any]:
        digest = hashlib.sha256(target.numpy().tobytes()).hexdigest()[:16]
        return {"projection": self.projector.settings | {"target": digest}}

    def _write_latent(self, found: Projection) -> None:
        """Old pictures go first, so that a kill cannot leave them beside a new latent."""
        for kind in (PROJECTED, TARGET):
            self.file(found.name, kind).unlink(missing_ok=True)
        replace(found.latent, about=self._record(found.target)).save(self.file(found.name, LATENT))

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


def _class_and_verdict(found: Projection) -> dict[str, str]:
    return {key: value for key, value in (("class", found.label), ("verdict", found.verdict)) if value}
