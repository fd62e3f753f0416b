"""From settings to an ImageSet: list the source, fill in `auto`, prepare, attach labels, report."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sgan_lightning.data import report as tally
from sgan_lightning.data.decoding import MAX_PIXELS, Unreadable, decode
from sgan_lightning.data.fitting import Frame
from sgan_lightning.data.image_set import ImageSet
from sgan_lightning.data.labels import Labels, NoLabels
from sgan_lightning.data.preparation import RECORD, prepare, save_array
from sgan_lightning.data.report import Report, some
from sgan_lightning.data.settings import DataSettings
from sgan_lightning.data.sources import Source, locate, open_source
from sgan_lightning.data.survey import spread, suggest_channels, suggest_resolution
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, replacing
from sgan_lightning.interfaces import ImageSpec

CACHE_VERSION = 1  # raise it when the cache's layout or any image's pixels change


def open_images(settings: DataSettings, *, ranks: int = 1) -> ImageSet:
    """Prepare the images unless that is done already, and say what was found."""
    images, report = inspect_images(settings)
    report.show()
    return images


def inspect_images(settings: DataSettings) -> tuple[ImageSet, Report]:
    """Like `open_images`, but hands over the report instead of showing it."""
    try:
        return _Opening(replace(settings, source=locate(settings.source))).finish()
    except OSError as error:
        raise UserError(
            f"Cannot prepare {settings.source}: {error}. Check that it is readable, and that "
            f"{cache_dir('')} is writable and has room; SGAN_CACHE moves that folder."
        ) from error


class _Opening:
    """Whatever can be refused cheaply is refused on construction, before any image is decoded."""

    def __init__(self, settings: DataSettings) -> None:
        self.settings = settings
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.source = open_source(settings)
        self.listing = self.source.scan()
        if not self.listing.names:
            others = some([f"{kind} ({count:,})" for kind, count in self.listing.ignored.items()], 8)
            raise UserError(f"{settings.source} holds no images{f', only: {others}' if others else ''}.")
        self.chosen = spread(len(self.listing.names), settings.max_images)
        self.names = [self.listing.names[index] for index in self.chosen]
        self.labels = self._find_labels()
        self.folder = cache_dir("images") / _digest(CACHE_VERSION, self.listing.stamp, len(self.names))

    def finish(self) -> tuple[ImageSet, Report]:
        spec, settings = self._fill_in()
        frame = Frame.of(spec, settings)
        entry, cached = prepare(self.folder / _digest(frame), self.source, self.names, frame, settings.cache)
        records = np.fromfile(entry / "records.bin", RECORD)
        skipped = self._explain_broken(records)
        good = np.flatnonzero(records["width"])
        records, names = records[good], [self.names[row] for row in good]
        labels = self.labels and self.labels.take(self.chosen[good])
        fingerprint, label_file = _digest(frame.shape, records["digest"].tobytes()), None
        if labels and settings.conditional:
            self._check_labels(labels, names)
            spec = replace(spec, classes=labels.classes)
            fingerprint = _digest(fingerprint, labels.classes, labels.values.tobytes())
            if not (label_file := entry / f"labels-{fingerprint}.npy").exists():
                save_array(label_file, labels.values)
        if settings.expected_images not in (None, len(names)):
            self.warnings.append(
                f"The config expects {settings.expected_images:,} images and this source gives "
                f"{len(names):,}, so results will not compare with published ones."
            )
        source = None if cached else self.source
        images = ImageSet(spec, replace(settings, cache=cached), fingerprint, entry, source, label_file)
        return images, self._report(images, records, names, labels, skipped)

    def _find_labels(self) -> Labels | None:
        conditional = self.settings.conditional
        try:
            labels = self.source.labels(self.listing)
        except NoLabels as lack:
            if conditional:
                raise UserError(
                    f"data.conditional needs labels, and {self.settings.source} has none: {lack}."
                ) from None
            return None
        except UserError as fault:
            if conditional:
                raise
            self.warnings.append(f"The labels are not used, and could not be: {fault}")
            return None
        found = f"Labels: {len(labels.classes):,} classes from {labels.origin}"
        self.notes.append(found if conditional else f"{found}, not used (data.conditional=true uses them)")
        if labels.strays:
            self.notes.append(f"Labelled in {labels.origin} but not among the images: {some(labels.strays)}")
        return labels

    def _fill_in(self) -> tuple[ImageSpec, DataSettings]:
        resolution, channels = self.settings.resolution, self.settings.channels
        if resolution == "auto":
            resolution = self._remembered("resolution", suggest_resolution)
        if channels == "auto":
            channels = self._remembered("channels", suggest_channels)
        height, width = (resolution, resolution) if isinstance(resolution, int) else resolution
        if height * width > MAX_PIXELS:
            raise UserError(f"data.resolution {resolution} is past the limit of {MAX_PIXELS:,} pixels.")
        settings = replace(self.settings, resolution=resolution, channels=channels)
        return ImageSpec(int(channels), int(height), int(width)), settings

    def _remembered(self, name: str, suggest: Callable[[Source, Sequence[str]], int]) -> Any:
        if not (file := self.folder / f"{name}.txt").exists():
            value = suggest(self.source, self.names)
            with replacing(file) as scratch:
                scratch.write_text(str(value))
        return int(file.read_text())

    def _explain_broken(self, records: np.ndarray) -> dict[str, str]:
        broken = [self.names[row] for row in np.flatnonzero(records["width"] == 0)]
        if 2 * len(broken) > len(records):
            causes = "".join(f"\n  {name}: {self._cause(name)}" for name in broken[:8])
            count = f"{len(broken):,} of the {len(records):,} images"
            raise UserError(f"{count} in {self.settings.source} cannot be read, such as:{causes}")
        return {name: self._cause(name) for name in broken}

    def _cause(self, name: str) -> str:
        try:
            decode(self.source.read(name))
        except Unreadable as cause:
            return str(cause)
        return f"it was unreadable when prepared; delete {self.folder} to try again"

    def _check_labels(self, labels: Labels, names: list[str]) -> None:
        if unlabelled := [names[index] for index in labels.missing()]:
            strays = f" Labelled but not found: {some(labels.strays)}." if labels.strays else ""
            raise UserError(
                f"Images with no label in {labels.origin}: {some(unlabelled)}.{strays} "
                "Label or remove them, or set data.conditional=false."
            )
        if empty := [name for name, count in labels.counts().items() if not count]:
            self.warnings.append(f"Classes with no images, which will not be learnt: {some(empty)}")

    def _report(
        self,
        images: ImageSet,
        records: np.ndarray,
        names: list[str],
        labels: Labels | None,
        skipped: dict[str, str],
    ) -> Report:
        left_out = len(self.listing.names) - len(self.names)
        return Report(
            source=self.settings.source,
            images=len(names),
            resolution=(images.spec.height, images.spec.width),
            channels=images.spec.channels,
            cached=images.source is None,
            fingerprint=images.fingerprint,
            sizes=tally.count_sizes(records),
            modes=tally.count_modes(records),
            changes=tally.count_changes(records),
            labels=labels.origin if labels else None,
            classes=labels.counts() if labels else {},
            duplicates=tally.find_duplicates(records, names),
            skipped=skipped,
            ignored=({"beyond data.max_images": left_out} if left_out else {}) | self.listing.ignored,
            notes=self.notes,
            warnings=self.warnings,
        )


def _digest(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else ascii(part).encode())
    return digest.hexdigest()[:32]
