"""Opens a source: lists it, fills in `auto`, prepares the images, attaches labels and reports."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sgan_lightning.data import cache
from sgan_lightning.data.decoding import MAX_PIXELS, Unreadable, decode
from sgan_lightning.data.deep import RangeNeeded
from sgan_lightning.data.extras import read_extras, write_extras
from sgan_lightning.data.fitting import Frame
from sgan_lightning.data.image_set import ImageSet
from sgan_lightning.data.labels import Labels, NoLabels
from sgan_lightning.data.preparation import (
    RECORD,
    prepare,
    save_array,
    spread,
    suggest_channels,
    suggest_ranges,
    suggest_resolution,
)
from sgan_lightning.data.report import LEFT_OUT, Report, describe_records, some
from sgan_lightning.data.settings import DataSettings
from sgan_lightning.data.source import Source, locate, open_source
from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir
from sgan_lightning.interfaces import ImageSpec

CACHE_VERSION = 3  # of the cache's layout


def open_images(settings: DataSettings) -> ImageSet:
    """Prepare the images unless that is done already, and say what was found."""
    images, report = inspect_images(settings)
    report.show()
    return images


def inspect_images(settings: DataSettings) -> tuple[ImageSet, Report]:
    """Do what `open_images` does, but return the report instead of showing it."""
    version: Any = settings.version
    try:
        return _Opening(replace(settings, source=locate(settings.source), reader_version=version)).finish()
    except OSError as error:
        raise UserError(
            f"Cannot prepare {settings.source}: {str(error).rstrip('.')}. Check that it is readable and that "
            f"{cache_dir('')} is writable and has room; SGAN_CACHE moves that folder."
        ) from error


class _Opening:
    """Opens a source. The cheap checks run on construction, before any image is decoded."""

    def __init__(self, settings: DataSettings) -> None:
        self.settings, self.source = settings, open_source(settings)
        self.listing = self.source.scan()
        self.notes, self.warnings = list(self.listing.notes), list[str]()
        if not self.listing.names:
            others = some([f"{kind} ({count:,})" for kind, count in self.listing.ignored.items()], 8)
            raise UserError(f"{settings.source} holds no images{f', only: {others}' if others else ''}.")
        self.chosen = spread(len(self.listing.names), settings.max_images)
        self.names = [self.listing.names[index] for index in self.chosen]
        self.labels = self._find_labels()
        content = type(self.source).__name__, self.source.identity(self.listing, self.names), self.names
        self.identity = cache.key(CACHE_VERSION, settings.version, settings.fps, *content)

    def finish(self, *, retry: bool = True) -> tuple[ImageSet, Report]:
        spec, settings, frame = self._fill_in()
        try:
            entry, has_pixels, lease = prepare(self.identity, self.source, self.names, frame)
        except RangeNeeded:  # most sets have no deep image, so the range is sought only once one turns up
            spec, settings, frame = self._fill_in(self._remembered("ranges", suggest_ranges))
            entry, has_pixels, lease = prepare(self.identity, self.source, self.names, frame)
        records = np.fromfile(entry / "records.bin", RECORD)
        skipped = self._explain_broken([self.names[row] for row in np.flatnonzero(records["width"] == 0)])
        if flaky := [name for name, cause in skipped.items() if not cause]:
            cache.discard(entry)
            if not retry:
                raise UserError(f"Images in {settings.source} can be read only now and then: {some(flaky)}.")
            return self.finish(retry=False)
        good = np.flatnonzero(records["width"])
        records, names = records[good], [self.names[row] for row in good]
        labels = self.labels and self.labels.take(self.chosen[good])
        fingerprint, label_file = _digest(frame.shape, records["digest"].tobytes()), None
        if labels and settings.conditional:
            self._check_labels(labels, names)
            spec = replace(spec, classes=labels.classes)
            fingerprint = _digest(fingerprint, labels.classes, labels.values.tobytes())
            if not cache.is_whole(label_file := entry / f"labels-{fingerprint}.npy"):
                save_array(label_file, labels.values)
                cache.seal(label_file)
        settings, source = replace(settings, cache=has_pixels), None if has_pixels else self.source
        images = ImageSet(spec, settings, fingerprint, entry, source, label_file, frame, (lease,))
        images = self._with_extras(images, names)
        return images, self._report(images, describe_records(records, names), labels, skipped)

    def _with_extras(self, images: ImageSet, names: list[str]) -> ImageSet:
        if not (first := read_extras(self.source, names[0], images.frame)):
            return images
        self.notes.append(f"Extras: {', '.join(first)}")
        entry = cache_dir("images") / cache.key(self.identity, self.listing.stamp, images.frame, *first)
        size = len(names) * sum(extra.nbytes for extra in first.values())
        lease = cache.ensure(entry, size, partial(write_extras, entry, self.source, names, images.frame))
        files = {key: entry / f"{key}.npy" for key in sorted(first)}
        fingerprint = _digest(images.fingerprint, *files, *map(cache.checksum, files.values()))
        return replace(images, fingerprint=fingerprint, extra_files=files, leases=(*images.leases, lease))

    def _find_labels(self) -> Labels | None:
        conditional = self.settings.conditional
        try:
            labels = self.source.labels(self.listing)
        except NoLabels as lack:
            if not conditional:
                return None
            raise UserError(
                f"data.conditional needs labels, and {self.settings.source} has none: {lack}."
            ) from None
        except UserError as fault:
            if conditional:
                raise
            self.warnings.append(f"The labels are not used, and could not be: {fault}")
            return None
        count = len(labels.classes)
        kind = f"vectors of length {count:,}" if labels.values.ndim == 2 else f"{count:,} classes"
        found = f"Labels: {kind} from {labels.origin}"
        self.notes.append(found if conditional else f"{found} (data.conditional=true trains on them)")
        if labels.strays:
            self.notes.append(f"Labelled in {labels.origin} but not among the images: {some(labels.strays)}")
        return labels

    def _fill_in(self, ranges: Any = None) -> tuple[ImageSpec, DataSettings, Frame]:
        """Work out what is `auto`. A set that mixes types of value has a range for each, and stays `auto`."""
        settings, ranges = self.settings, ranges or cache.recall(cache.key(self.identity, "ranges")) or {}
        resolution, channels = settings.resolution, settings.channels
        if resolution == "auto":
            resolution = self._remembered("resolution", suggest_resolution)
        if channels == "auto":
            channels = self._remembered("channels", suggest_channels)
        if settings.range == "auto" and settings.version > 1 and len(ranges) == 1:
            settings = replace(settings, range=tuple(*ranges.values()))
        height, width = (resolution, resolution) if isinstance(resolution, int) else resolution
        if height * width > MAX_PIXELS:
            raise UserError(f"data.resolution {resolution} is past the limit of {MAX_PIXELS:,} pixels.")
        spec = ImageSpec(int(channels), int(height), int(width))
        settings = replace(settings, resolution=resolution, channels=channels)
        return spec, settings, Frame.of(spec, settings, ranges)

    def _remembered(self, name: str, suggest: Callable[[Source, Sequence[str]], object]) -> Any:
        return cache.memoized(cache.key(self.identity, name), partial(suggest, self.source, self.names))

    def _explain_broken(self, broken: list[str]) -> dict[str, str]:
        """Return each broken image's cause, which is empty if it can now be read. Too many are an error."""
        hopeless = 2 * len(broken) > len(self.names)
        causes = dict.fromkeys(broken[: 8 if hopeless else None], "")
        for name in causes:
            try:
                decode(self.source.read(name), version=self.settings.version)
            except Unreadable as cause:
                causes[name] = str(cause)
        if hopeless and all(causes.values()):
            listed = "".join(f"\n  {name}: {cause}" for name, cause in causes.items())
            count = f"{len(broken):,} of the {len(self.names):,} images"
            raise UserError(f"{count} in {self.settings.source} cannot be read, such as:{listed}")
        return causes

    def _check_labels(self, labels: Labels, names: list[str]) -> None:
        if unlabelled := [names[index] for index in labels.missing()]:
            strays = f" Labelled but not found: {some(labels.strays)}." if labels.strays else ""
            raise UserError(
                f"Images with no label in {labels.origin}: {some(unlabelled)}.{strays} "
                "Label or remove them, or set data.conditional=false."
            )
        if empty := [name for name, count in labels.counts().items() if not count]:
            self.warnings.append(f"Classes with no images, which will not be learnt: {some(empty)}")

    def _report(self, images: ImageSet, found: Any, labels: Labels | None, skipped: dict[str, str]) -> Report:
        settings, left_out = self.settings, len(self.listing.names) - len(self.names)
        if not images.value_ranges and settings.range != "auto":
            self.notes.append("data.range is for images of more than 8 bits, and there are none")
        if found["changes"]["first_frame_only"]:
            self.notes.append("In a folder, data.kind=stacks reads every frame of stacks and animations")
        if settings.expected_images not in (None, len(images)):
            self.warnings.append(
                f"The config expects {settings.expected_images:,} images and this source gives "
                f"{len(images):,}, so results will not compare with published ones."
            )
        return Report(
            source=settings.source,
            images=len(images),
            resolution=(images.spec.height, images.spec.width),
            channels=images.spec.channels,
            range=images.value_ranges,
            cached=images.source is None,
            fingerprint=images.fingerprint,
            labels=labels.origin if labels else None,
            classes=labels.counts() if labels else {},
            skipped=skipped,
            ignored=({LEFT_OUT: left_out} if left_out else {}) | self.listing.ignored,
            notes=self.notes,
            warnings=self.warnings,
            **found,
        )


def _digest(*parts: object) -> str:
    """Compute the data's fingerprint. Runs record it, so the method must never change."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part if isinstance(part, bytes) else ascii(part).encode())
    return digest.hexdigest()[:32]
