"""Defines the plugin group `sources`, and chooses the plugin that reads a SOURCE."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from sgan_lightning import registry
from sgan_lightning.console import warn
from sgan_lightning.data.decoding import Content
from sgan_lightning.data.labels import Labels, NoLabels
from sgan_lightning.data.settings import HUB_NAME, DataSettings
from sgan_lightning.errors import UserError
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import InMemorySource

SAMPLE = Path(__file__).parent / "sample" / "fashion5k.parquet"
SOURCES = (
    "a folder, a zip or tar, a video, a TIFF stack, a NumPy or Parquet file, hf://OWNER/NAME or 'sample'"
)


@dataclass(frozen=True)
class Listing:
    """What a source holds."""

    names: list[str]  # of the images, in training's order; relative paths with forward slashes
    stamp: str  # changes whenever an image or an extra might have
    ignored: dict[str, int] = field(default_factory=dict)  # counts of everything else, by kind
    notes: list[str] = field(default_factory=list)  # for the report
    label_files: list[str] = field(default_factory=list)


class Source(ABC):
    """Gives images by name. It is pickled for workers, so it should not keep its listing.

    `location` is a Path if `data.source` names something on disk, and otherwise the text or the object given.
    """

    priority: ClassVar[int] = 0  # the highest that accepts a location reads it; built-ins are below 0
    sequential: ClassVar[bool] = False  # read in order by one thread, and therefore always cached
    options: ClassVar[tuple[str, ...]] = ()  # which of `split`, `subset`, `revision` and `fps` it follows

    def __init__(self, location: Any, settings: DataSettings) -> None:
        self.location, self.settings = location, settings

    @classmethod
    @abstractmethod
    def accepts(cls, location: Any, settings: DataSettings) -> bool:
        """Return whether this class reads the location."""

    @abstractmethod
    def scan(self) -> Listing:
        """List the images, in the order in which training numbers them."""

    @abstractmethod
    def read(self, name: str) -> Content:
        """Return a file's bytes, a picture or an [H, W, C] array. Raise `Unreadable` for a broken image."""

    def labels(self, listing: Listing) -> Labels:
        raise NoLabels("this kind of source gives none")

    def extras(self, name: str) -> Mapping[str, Any]:
        """Return what else goes with an image, by name: pictures, as bytes or Pillow images, and numbers."""
        return {}

    def identity(self, listing: Listing, names: list[str]) -> str:
        """Name these images in the cache. Override it if the stamp also changes when they do not."""
        return listing.stamp


def is_source(text: str) -> bool:
    """Return whether the text has the form of a SOURCE. Every folder does, a run folder too."""
    if isinstance(location := _location(text), Path) and location.is_dir():
        return True
    return any(kind.accepts(location, DataSettings(source=text)) for kind in _installed()[0])


def locate(text: str) -> str:
    """Return the source in a form that means the same from any working folder."""
    if text == "sample" and Path(text).is_dir():
        warn("'sample' means the bundled images. Write ./sample for the folder of that name.")
    location = _location(text)
    return str(location) if isinstance(location, Path) and text != "sample" else text


def open_source(settings: DataSettings) -> Source:
    """Give the source to the first plugin that accepts it."""
    location, (kinds, broken) = _location(settings.source), _installed()
    kind = next((kind for kind in kinds if kind.accepts(location, settings)), None)
    if kind is None:
        raise UserError(" ".join([_refusal(settings.source, location), *broken]))
    for option in "split", "subset", "revision", "fps":
        if getattr(settings, option) and option not in kind.options:
            raise UserError(f"data.{option} does not apply to {settings.source}. Set it to null.")
    return kind(location, settings)


def is_hidden(name: str) -> bool:
    """Return True for dot files, and for what Synology and macOS leave beside images."""
    path = f"/{name}"
    return "/." in path or "/__MACOSX/" in path or "/@eaDir/" in path


def _location(text: str) -> Any:
    if isinstance(text, InMemorySource):
        return text.value
    if text == "sample":
        return SAMPLE
    path = user_path(text)
    return path.absolute() if text and path.exists() else text


def _installed() -> tuple[list[type[Source]], list[str]]:
    """Return the sources by priority, and the errors of any that fail to import. Those stop no other."""
    kinds, broken = [], []
    for name in registry.names("sources"):
        try:
            kinds.append(registry.load("sources", name))
        except UserError as error:
            broken.append(str(error))
    return sorted(kinds, key=lambda kind: -kind.priority), broken


def _refusal(text: str, location: Any) -> str:
    if isinstance(text, InMemorySource):
        return (
            f"data.source cannot be a {type(location).__name__}. "
            "Give an array, a tensor, or a torch or Hugging Face data set that has a length."
        )
    if InMemorySource.was(text):
        return (
            f"The images came from an object in Python, {text}, which a run cannot store. "
            "Call sgan_lightning.train again with the same object and the same `out`."
        )
    if isinstance(location, Path):
        return f"'{text}' is not a source of images. Give {SOURCES}."
    advice = (
        f"For a Hugging Face data set, write hf://{text}" if HUB_NAME.fullmatch(text) else f"Give {SOURCES}"
    )
    return f"{user_path(text).absolute()} does not exist. {advice}."
