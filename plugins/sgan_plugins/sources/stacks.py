"""Reads files that hold many frames, such as TIFF stacks and animations."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tifffile

from sgan_lightning.data import DataSettings, Unreadable, deep
from sgan_lightning.data.decoding import TIFF_STARTS, Content, explained, header, open_picture
from sgan_plugins.sources.folder import Folder, kind_of


class Frames(Folder):
    """Reads files' frames in order. A frame is named FILE/NUMBER."""

    priority = -2
    sequential = True
    suffixes: ClassVar[tuple[str, ...]]

    def __init__(self, location: Path, settings: DataSettings) -> None:
        super().__init__(location, settings)
        self._file, self._number = "", -1
        self._frames: Iterator[Content] = iter(())
        self._frame: Content | None = None

    @abstractmethod
    def count(self, file: str) -> int:
        """Count a file's frames. With 0, the file is listed whole, as a still or as a broken image."""

    @abstractmethod
    def frames(self, file: str) -> Iterator[Content]: ...

    def images_in(self, file: str) -> list[str]:
        if not file.lower().endswith(self.suffixes):
            return super().images_in(file)
        return [f"{file}/{number:07d}" for number in range(self.count(file))] or [file]

    def paths_of(self, name: str) -> list[str]:
        file, _, number = name.rpartition("/")
        return [name, file] if number.isdecimal() else [name]

    def read(self, name: str) -> Content:
        file, _, number = name.rpartition("/")
        if not number.isdecimal():
            return super().read(name)
        if file != self._file or int(number) < self._number:
            self._file, self._number, self._frames = file, -1, self.frames(file)
        while self._number < int(number):
            self._frame, self._number = None, self._number + 1  # the frame stays None if it is broken
            self._frame = next(self._frames, None)
        if self._frame is None:
            raise Unreadable("the file cannot be decoded as far as this frame")
        return self._frame


class Stacks(Frames):
    """Every frame of a TIFF stack or an animation, or of a folder of them."""

    suffixes = (".tif", ".tiff", ".gif", ".png", ".apng", ".webp", ".avif")

    @classmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        if isinstance(location, Path) and location.is_file() and location.suffix.lower() in cls.suffixes:
            return cls(location, settings).count(location.name) > 0
        return settings.kind == "stacks" == kind_of(location, settings)

    def count(self, file: str) -> int:
        count = 0
        with suppress(Unreadable), explained(), (self.root / file).open("rb") as stream:
            count = len(_pages(stream)) or getattr(open_picture(stream), "n_frames", 1)
        return count if count > 1 else 0

    def frames(self, file: str) -> Iterator[Content]:
        with explained(), (self.root / file).open("rb") as stream, (self.root / file).open("rb") as second:
            pages, picture = _pages(stream), None
            for number in range(len(pages) or self.count(file)):
                if isinstance(pages, np.ndarray):
                    yield pages[number]
                elif pages and (image := deep.from_tiff(pages[number])):
                    header(image)  # which refuses one that is too large
                    yield replace(image, load=image.load().view, more_frames=False)
                else:
                    picture = picture or open_picture(second)
                    picture.seek(pages[number].index if pages else number)
                    header(picture)
                    yield picture.copy()


def _pages(stream: Any) -> Any:
    """Return a TIFF's pages without its thumbnails and masks, or none for another format."""
    is_tiff = stream.peek().startswith(TIFF_STARTS)
    tiff = tifffile.TiffFile(stream) if is_tiff else None
    if tiff and tiff.series[0].is_truncated:  # past 4 GB, ImageJ describes only the first page
        return tifffile.memmap(stream.name, mode="r").reshape(-1, *tiff.pages.first.shape)
    pages = [page.aspage() for page in tiff.pages] if tiff else []
    return [page for page in pages if not (page.is_reduced or page.is_mask)]
