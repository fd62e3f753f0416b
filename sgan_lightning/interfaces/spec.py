"""What a network needs to know of its images."""

from dataclasses import dataclass

from sgan_lightning.errors import UserError


@dataclass(frozen=True)
class ImageSpec:
    """Describes images [N, channels, height, width] and their float labels [N, num_classes]."""

    channels: int
    height: int
    width: int
    classes: tuple[str, ...] = ()

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    @property
    def resolution(self) -> int:
        """The longer side, rounded up to a power of two: the name of a network's last block."""
        return 1 << (max(self.height, self.width) - 1).bit_length()

    def size_at(self, resolution: int) -> tuple[int, int]:
        """Return the height and width of the block named `resolution`."""
        return self.height * resolution // self.resolution, self.width * resolution // self.resolution

    def pyramid(self) -> list[int]:
        """List the blocks of a network that doubles its way up to these images, usually from 4.

        Halving stops while both sides are whole, so 96×160 starts from 3×5, in the block named 8.
        """
        first = self.resolution
        while first > 4 and all(side % 2 == 0 for side in self.size_at(first)):
            first //= 2
        if first > 16 or self.resolution < 4:
            unit = max(self.resolution // 16, 4)
            raise UserError(
                f"These networks double a small grid, which cannot give {self.height}×{self.width} images. "
                f"Set data.resolution to multiples of {unit}."
            )
        return [first << level for level in range((self.resolution // first).bit_length())]
