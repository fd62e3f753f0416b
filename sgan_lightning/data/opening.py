"""From settings to an ImageSet: list the source, fill in `auto`, prepare, attach labels, report."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sgan_lightning.data import cache
from sgan_lightning.data.decoding import MAX_PIXELS, Change, Unreadable
from sgan_lightning.data.deep import RangeNeeded
from sgan_lightning.data.fitting import Frame
from sgan_lightning.data.image_set import ImageSet
from sgan_lightning.data.labels import Labels, NoLabels
from sgan_lightning.data.launches import scan_once
from sgan_lightning.data.preparation import RECORD, Entry, prepare, save_array
from sgan_lightning.data.report import (
    LEFT_OUT,
    Report,
    count_changes,
    count_modes,
    count_sizes,
    find_duplicates,
    some,
)
from sgan_lightning.data.settings import DataSettings
from sgan_lightning.data.source import Source, locate, open_source
from sgan_lightning.data.survey import spread, suggest_channels, suggest_ranges, suggest_resolution
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir
from sgan_lightning.interfaces import ImageSpec

CACHE_VERSION = 2  # of the cache's layout
READER_VERSION = 2  # raise it when a source's pixels, labels or files change, and keep the old rules working


def open_images(settings: DataSettings, *, ranks: int = 1) -> ImageSet:
    """Prepare the images unless that is done already, and say what was found.

    If several `ranks` of a launch call this, one lists the source for all.
    """
    images, report = inspect_images(settings, ranks=ranks)
    report.show()
    return images


def inspect_images(settings: DataSettings, *, ranks: int = 1) -> tuple[ImageSet, Report]:
    """Like `open_images`, but hands over the report instead of showing it."""
    version: Any = READER_VERSION if settings.reader_version == "auto" else settings.reader_version
    try:
        return _Opening(
            replace(settings, source=locate(settings.source), reader_version=version), ranks
        ).finish()
    except OSError as error:
        raise UserError(
            f"Cannot prepare {settings.source}: {str(error).rstrip('.')}. Check that it is readable and that "
            f"{cache_dir('')} is writable and has room; SGAN_CACHE moves that folder."
        ) from error


class _Opening:
    """Opens a source. The cheap checks run on construction, before any image is decoded."""

    def __init__(self, settings: DataSettings, ranks: int) -> None:
        self.settings = settings
        self.source = open_source(settings)
        self.listing = scan_once(self.source) if ranks > 1 else self.source.scan()
        self.notes, self.warnings = list(self.listing.notes), list[str]()
        if not self.listing.names:
            others = some([f"{kind} ({count:,})" for kind, count in self.listing.ignored.items()], 8)
            raise UserError(f"{settings.source} holds no images{f', only: {others}' if others else ''}.")
        self.chosen = spread(len(self.listing.names), settings.max_images)
        self.names = [self.listing.names[index] for index in self.chosen]
        self.labels = self._find_labels()
        content = self.source.identity(self.listing, self.names)
        self.identity = cache.key(CACHE_VERSION, type(self.source).__name__, content, self.names)

    def finish(self, *, retry: bool = True) -> tuple[ImageSet, Report]:
        spec, settings = self._fill_in()
        entry, frame = self._prepare(spec, settings)
        records = np.fromfile(entry.path / "records.bin", RECORD)
        skipped = self._explain_broken(records, frame, retry)
        if skipped is None:
            cache.discard(entry.path)
            return self.finish(retry=False)
        good = np.flatnonzero(records["width"])
        records, names = records[good], [self.names[row] for row in good]
        labels = self.labels and self.labels.take(self.chosen[good])
        fingerprint, label_file = _digest(frame.shape, records["digest"].tobytes()), None
        if labels and settings.conditional:
            self._check_labels(labels, names)
            spec = replace(spec, classes=labels.classes)
            fingerprint = _digest(fingerprint, labels.classes, labels.values.tobytes())
            _store(label_file := entry.path / f"labels-{fingerprint}.npy", labels.values)
        if settings.expected_images not in (None, len(names)):
            self.warnings.append(
                f"The config expects {settings.expected_images:,} images and this source gives "
                f"{len(names):,}, so results will not compare with published ones."
            )
        settings = replace(self._with_range(settings), cache=entry.has_pixels)
        source = None if entry.has_pixels else self.source
        images = ImageSet(spec, settings, fingerprint, entry.path, source, label_file, frame, entry.lease)
        return images, self._report(images, records, names, labels, skipped)

    def _prepare(self, spec: ImageSpec, settings: DataSettings) -> tuple[Entry, Frame]:
        """Most sets have no deep image, so the range is looked for only once one has turned up."""

        def attempt() -> tuple[Entry, Frame]:
            frame = Frame.of(spec, self._with_range(settings), self._ranges())
            return prepare(
                self.identity, self.source, self.names, frame, self.source.sequential or settings.cache
            ), frame

        with suppress(RangeNeeded):
            return attempt()
        self._remembered("ranges", suggest_ranges)
        return attempt()

    def _ranges(self) -> dict[str, Any]:
        return cache.recall(cache.key(self.identity, "ranges")) or {}

    def _with_range(self, settings: DataSettings) -> DataSettings:
        """A set that mixes types of value has a range for each, and stays `auto`."""
        ranges = list(self._ranges().values())
        if settings.range == "auto" and settings.reader_version != 1 and len(ranges) == 1:
            return replace(settings, range=tuple(ranges[0]))
        return settings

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
        count = len(labels.classes)
        kind = f"vectors of length {count:,}" if labels.values.ndim == 2 else f"{count:,} classes"
        found = f"Labels: {kind} from {labels.origin}"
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

    def _remembered(self, name: str, suggest: Callable[[Source, Sequence[str]], object]) -> Any:
        return cache.memoized(cache.key(self.identity, name), lambda: suggest(self.source, self.names))

    def _explain_broken(self, records: np.ndarray, frame: Frame, retry: bool) -> dict[str, str] | None:
        """Each broken image's cause; None if one was only out of reach when the set was prepared."""
        broken = [self.names[row] for row in np.flatnonzero(records["width"] == 0)]
        hopeless = 2 * len(broken) > len(records)
        causes = {name: self._cause(name, frame) for name in broken[: 8 if hopeless else None]}
        if retry and not all(causes.values()):
            return None
        causes = {name: cause or "it can be read only now and then" for name, cause in causes.items()}
        if hopeless:
            listed = "".join(f"\n  {name}: {cause}" for name, cause in causes.items())
            count = f"{len(broken):,} of the {len(records):,} images"
            raise UserError(f"{count} in {self.settings.source} cannot be read, such as:{listed}")
        return causes

    def _cause(self, name: str, frame: Frame) -> str:
        try:
            replace(frame, ranges=None).decode(self.source.read(name))
        except Unreadable as cause:
            return str(cause)
        return ""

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
        deep = (records["changes"] & Change.SCALED_TO_8_BITS.value).any()
        if not deep and self.settings.range != "auto":
            self.notes.append("data.range is for images of more than 8 bits, and there are none")
        return Report(
            source=self.settings.source,
            images=len(names),
            resolution=(images.spec.height, images.spec.width),
            channels=images.spec.channels,
            range=dict(images.frame.ranges or {}) if deep else {},
            cached=images.source is None,
            fingerprint=images.fingerprint,
            sizes=count_sizes(records),
            modes=count_modes(records),
            changes=count_changes(records),
            labels=labels.origin if labels else None,
            classes=labels.counts() if labels else {},
            duplicates=find_duplicates(records, names),
            skipped=skipped,
            ignored=({LEFT_OUT: left_out} if left_out else {}) | self.listing.ignored,
            notes=self.notes,
            warnings=self.warnings,
        )


def _store(path: Path, values: np.ndarray) -> None:
    with suppress(Exception):  # missing or damaged
        if np.array_equal(np.load(path), values):
            return
    save_array(path, values)


def _digest(*parts: object) -> str:
    """The data's fingerprint. Runs record it, so the way it is computed must never change."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else ascii(part).encode())
    return digest.hexdigest()[:32]
