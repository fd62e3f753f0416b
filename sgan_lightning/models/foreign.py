"""Class names and a licence note for other projects' model files, which hold neither."""

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.models.limits import MAX_CLASSES, check_spec


def numbered_spec(channels: int, height: int, width: int, num_classes: int) -> ImageSpec:
    """Describe the images of a file that has no class names, so that each class goes by its number."""
    if num_classes > MAX_CLASSES:
        raise UserError(f"The model claims {num_classes:,} classes; the limit is {MAX_CLASSES:,}.")
    spec = ImageSpec(channels, height, width, tuple(map(str, range(num_classes))))
    check_spec(spec)
    return spec


def unstated(code: str, terms: str) -> str:
    """Write the licence note for a file in the layout of `code`, whose own weights come on `terms`."""
    return (
        f"Not stated in the file, which has the layout of {code}. The weights published with that code "
        f"are {terms}; other authors set their own terms."
    )
