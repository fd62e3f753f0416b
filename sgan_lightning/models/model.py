"""A trained generator, ready to draw from."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from functools import cached_property
from itertools import accumulate, starmap
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias, TypedDict, Unpack, cast

import torch
from PIL import Image
from torch import Tensor, nn

from sgan_lightning import images
from sgan_lightning.devices import choose_device, own_randomness
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.files import user_path
from sgan_lightning.interfaces import Generator, Network, SavedNetwork, Snapshot
from sgan_lightning.models.conditioning import Label
from sgan_lightning.models.drawing import Drawer, Precision, check_precision, choose_dtype, to_host
from sgan_lightning.models.latents import Latents, for_model
from sgan_lightning.models.options import DrawOptions
from sgan_lightning.models.points import MAX_IMAGES, Points, Seed, list_points, open_points
from sgan_lightning.models.reading import read_snapshot
from sgan_lightning.models.saved import restore
from sgan_lightning.models.space import LatentSpace, check_seeds
from sgan_lightning.nn import full_precision

MAX_GRID_PIXELS = 2**27  # Pillow refuses to open a picture that is much larger


def generators_record(about: dict[str, Any]) -> dict[str, Any]:
    """Return the record of how a model's generator was made, which also says how it draws and reads images.

    A run that froze its generator keeps that record under `frozen`. Its own then goes under `added`.
    """
    if "frozen" not in about:
        return about
    return about["frozen"] | {"added": {key: about.get(key) for key in ("config", "images", "kimg")}}


class Saved(NamedTuple):
    """Latents to draw together, and the seed of their random noise."""

    latents: Latents
    seed: int = 0


class Model(LatentSpace):
    """A trained generator, as `load` returns it.

    Args:
        generator: The network, in evaluation mode.
        about: What is known of its origin and training.
        precision: `auto` draws in half precision on a GPU, and `full` always in float32.
        networks: The other networks that its file holds, by name. `network` builds one.
    """

    path: Path | None = None  # the local file that `load` was given

    def __init__(
        self,
        generator: Generator,
        about: dict[str, Any] | None = None,
        precision: Precision = "auto",
        networks: dict[str, SavedNetwork] | None = None,
    ) -> None:
        check_precision(precision)
        super().__init__(generator, generators_record(about or {}))
        self.precision, self.networks = precision, networks or {}
        self._built: dict[str, Network] = {}  # shared with its copies

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, device: str | torch.device = "cpu") -> Self:
        generator = cast(Generator, restore("generators", snapshot.generator, snapshot.spec))
        if not all(weight.isfinite().all() for weight in generator.parameters()):
            raise UserError("The model's weights hold NaN or infinity: it is damaged, or its run diverged.")
        return cls(generator.requires_grad_(False).to(device), snapshot.about, networks=snapshot.networks)

    def network(self, name: str) -> Network:
        """Return one of `networks`. It is built on first use, so drawing never needs its downloads."""
        if name not in self.networks:
            raise UserError(f"This model holds no network '{name}'. {suggest(name, self.networks)}")
        if name not in self._built:
            self._built[name] = restore("networks", self.networks[name], self.spec).requires_grad_(False)
        return self._built[name].to(self.device)

    def copy(self) -> "Model":
        """Return a model with its own copy of the generator's weights."""
        model = Model(deepcopy(self.generator), dict(self.about), self.precision, self.networks)
        model._built = self._built
        return model

    def with_precision(self, precision: Precision | None) -> "Model":
        """Return a model that shares these weights and draws in that precision."""
        if precision is None or precision == self.precision:
            return self
        model = Model(self.generator, self.about, precision, self.networks)
        model.path, model._built = self.path, self._built
        return model

    @cached_property
    def dtype(self) -> str:
        """What pictures are drawn in: float32, bfloat16 or float16."""
        return choose_dtype(self.generator, self.device, self.precision)

    def gradient_precision(self) -> AbstractContextManager[None]:
        """Return the block to differentiate images in. It rules out float16, where gradients underflow."""
        return nullcontext() if self.dtype == "bfloat16" else full_precision()

    @property
    def batch_size(self) -> int:
        """How many images are drawn at once. It is fixed for a device, because rounding depends on it."""
        if self.device.type == "cpu":  # larger batches overflow its caches
            return min(max(256 // self.spec.resolution, 1) ** 2, 16)
        return min(max(2**21 // self.spec.resolution**2, 1), 64)

    def generate(
        self,
        seeds: Points,
        *,
        label: Label | Sequence[Label] = None,
        precision: Precision | None = None,
        **options: Any,
    ) -> Tensor:
        """Draw images as uint8 [N, C, H, W] on the CPU. A seed's image does not depend on the others.

        Args:
            seeds: Seeds, text such as "0-3,7:iris", a tensor of z [N, z_dim] or of w [N, num_ws, w_dim],
                `Latents`, their files, or a list of any of these.
            label: A class, a mix such as {"cat": 3, "dog": 1} or a label vector, or a list of one for
                each seed. By default seeds take the model's classes in turn.
            precision: `auto` or `full`, in place of the model's own.
            **options: The fields of `DrawOptions`, such as `psi`.
        """
        checked = DrawOptions(**options).checked(self)
        listed, wanted = list_points(seeds, MAX_IMAGES), list[Seed | Saved]()
        one_batch = len(listed) == 1 and not isinstance(listed[0], Seed)  # it takes a list of labels whole
        labels: Any = [label] if one_batch else self.each_label(label, len(listed))
        for point, one in zip(listed, labels, strict=True):
            if isinstance(point, Seed):
                wanted.append(self.resolve_seed(point, one))
            else:
                (latents,) = open_points(self, point, label=one, **options)
                wanted += _in_parts(self, latents)
        ends = [0, *accumulate(len(each.latents) if isinstance(each, Saved) else 1 for each in wanted)]
        spec = self.spec
        pixels = torch.empty(ends[-1], spec.channels, spec.height, spec.width, dtype=torch.uint8)
        for index, drawn in self.with_precision(precision).draw_each(wanted, checked):
            pixels[ends[index] : ends[index + 1]] = drawn
        return pixels

    def grid(self, seeds: Points = range(64), columns: int | None = None, **options: Any) -> Image.Image:
        """Draw one Pillow image of many. The other arguments are those of `generate`."""
        listed = list_points(seeds, MAX_IMAGES)
        self.check_grid(len(listed))
        self.check_grid(len(pixels := self.generate(listed, **options)))  # a file or tensor may hold many
        return images.to_picture(images.grid(pixels, columns))

    def check_grid(self, cells: int) -> None:
        if cells > (most := MAX_GRID_PIXELS // (self.spec.height * self.spec.width)):
            raise UserError(f"A grid holds up to {most:,} images of this size. Give fewer seeds.")

    def _repr_png_(self) -> bytes | None:
        return self.grid(range(16), columns=8)._repr_png_()

    def resolve_seed(self, seed: Seed, label: Label = None) -> Seed:
        """Check a seed, and give it its final label: its own, or else `label`, or else the next in turn."""
        check_seeds([seed.number])
        return Seed(seed.number, self.resolve_label(label if seed.label is None else seed.label, seed.number))

    def draw(
        self, parts: Iterable[Saved], count: int, options: DrawOptions, *, may_compile: bool = False
    ) -> Iterator[Tensor]:
        """Yield each part's images, as uint8 [N, C, H, W] on the CPU. Every tool gets its pictures here.

        `count` is about how many batches the parts make. It and `may_compile` are passed to the `Drawer`.
        """
        drawer, device = Drawer(self.generator, self.dtype, count, options.noise, may_compile), self.device

        def start(latents: Latents, seed: int) -> Tensor:
            drawn = []
            with own_randomness(device, seed), options.moving(self):
                for batch in latents.split(self.batch_size):
                    maps = {name: values.to(device) for name, values in batch.noise.items()}
                    drawn.append(drawer(batch.inputs.to(device), batch.labels.to(device), maps))
            return torch.cat(drawn)

        return to_host(starmap(start, parts), device)

    def draw_each(self, wanted: Sequence[Seed | Saved], options: DrawOptions) -> Iterator[tuple[int, Tensor]]:
        """Yield each entry's index with its images [N, C, H, W]. Seeds come first, and not in their order."""
        seeds = {index: each for index, each in enumerate(wanted) if isinstance(each, Seed)}
        saved = {index: each for index, each in enumerate(wanted) if isinstance(each, Saved)}
        size = 1 if "random" in options.noise else self.batch_size  # random noise follows a batch's one seed
        batches = _fixed_slots(seeds, size)

        def fill(slots: dict[int, int]) -> Saved:
            filled = [seeds[slots.get(slot, min(slots.values()))] for slot in range(size)]
            numbers, given = zip(*filled, strict=True)
            z, labels = self.latents(numbers), self.label_tensor(given)
            ws = options.styles(self, z, labels)
            return Saved(Latents(ws=ws, z=z, labels=labels, model=""), numbers[0])

        for slots, pixels in zip(batches, self.draw(map(fill, batches), len(batches), options), strict=True):
            yield from ((index, pixels[slot : slot + 1]) for slot, index in slots.items())
        count = sum(-(-len(each.latents) // self.batch_size) for each in saved.values())
        yield from zip(saved, self.draw(saved.values(), count, options), strict=True)


def _in_parts(model: Model, latents: Latents, seed: int = 0) -> list[Saved]:
    """Cut latents into parts of a limited size, since each part is whole on the device for a moment."""
    return [Saved(part, seed + index) for index, part in enumerate(latents.split(64 * model.batch_size))]


def _fixed_slots(seeds: dict[int, Seed], size: int) -> list[dict[int, int]]:
    """Arrange seeds in batches, each as {place in the batch: key of the seed}.

    Rounding depends on a batch's size and on the place within it, so both are fixed for each seed.
    """
    batches: list[dict[int, int]] = []
    used = [0] * size
    for index, seed in seeds.items():
        slot = seed.number % size
        if used[slot] == len(batches):
            batches.append({})
        batches[used[slot]][slot] = index
        used[slot] += 1
    return batches


AnyModel: TypeAlias = Model | str | Path | nn.Module


class Loading(TypedDict, total=False):
    """The options of `load`, which every tool also takes."""

    device: str | torch.device
    precision: Precision


def load(model: AnyModel, device: str | torch.device = "auto", precision: Precision | None = None) -> Model:
    """Open a model.

    Args:
        model: A run folder, a checkpoint, a file in any installed format, or an https:// or hf:// address.
            From a `GANModule` the averaged generator is copied. A loaded `Model` stays where it is.
        device: One of auto, cpu, cuda, cuda:N and mps.
        precision: `auto`, the default, draws in half precision on a GPU. `full` always draws in float32.
    """
    if isinstance(model, nn.Module):
        if not isinstance(generator := getattr(model, "average", model), Generator):
            raise UserError(f"A {type(model).__name__} is neither a GANModule nor a generator.")
        generator = deepcopy(generator).eval().requires_grad_(False).to(choose_device(device))
        about, networks = (deepcopy(getattr(model, name, {})) for name in ("about", "saved_networks"))
        model = Model(generator, about, networks=networks)
    elif not isinstance(model, Model):
        target, name = choose_device(device), model
        model = Model.from_snapshot(read_snapshot(name), target)
        if "://" not in str(name) and user_path(name).is_file():
            model.path = user_path(name).absolute()
    return model.with_precision(precision)


def render(model: Model, latents: Latents, *, noise: str = "const", seed: int = 0) -> Tensor:
    """Draw latents as uint8 [N, C, H, W] on the CPU. `seed` fixes random noise."""
    options, latents = DrawOptions(noise=noise).checked(model), for_model(model, latents)
    parts = _in_parts(model, latents, seed)
    return torch.cat(list(model.draw(parts, len(latents) // model.batch_size, options)))


def render_batches(model: Model, latents: Latents, noise: str = "const") -> Iterator[Tensor]:
    """Yield the images of this model's latents a batch at a time, as uint8 [N, C, H, W] on the CPU."""
    size = model.batch_size
    batches = [Saved(batch, index * size) for index, batch in enumerate(latents.split(size))]
    return model.draw(batches, len(batches), DrawOptions(noise=noise))


def picture(
    model: AnyModel,
    points: Points,
    columns: int | None = None,
    *,
    noise: str = "const",
    **loading: Unpack[Loading],
) -> Image.Image:
    """Draw one Pillow image of any seeds or latents."""
    return load(model, **loading).grid(points, columns, noise=noise)
