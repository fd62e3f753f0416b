"""A page in the browser for exploring a model."""

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from sgan_lightning.errors import UserError
from sgan_lightning.latent import Direction
from sgan_lightning.models.drawing import Precision
from sgan_lightning.models.model import AnyModel
from sgan_lightning.studio.workbench import Workbench

if TYPE_CHECKING:
    from sgan_lightning.studio.server import Studio

__all__ = ["launch"]


def launch(
    model: AnyModel,
    *,
    directions: Iterable[Direction | str | Path] | str | Path = (),
    out: str | Path = "studio",
    port: int | None = None,
    weights: str | None = None,
    clip_weights: str | None = None,
    device: str = "auto",
    precision: Precision | None = None,
) -> "Studio":
    """Serve the studio on 127.0.0.1 from a background thread, until it is closed or the program ends.

    Args:
        model: A MODEL, or a loaded one. A run folder also offers its checkpoints.
        directions: Directions, their files or folders of them. By default the model's strongest are found.
        out: The folder that Save writes to.
        port: The port to listen on. The default is 7860, or any free one if that is taken.
        weights: A local file of VGG-16's weights for projection, in place of a download.
        clip_weights: A local file of CLIP's weights for prompts, in place of a download.
        device: Where a model that is not loaded yet goes.
        precision: `auto` draws in half precision on a GPU, and `full` always draws in float32.
    """
    if not find_spec("gradio"):
        raise UserError(
            "The studio needs an extra. In your clone of sgan-lightning, run: pip install '.[studio]'"
        )
    from sgan_lightning.studio.server import Studio

    listed = [directions] if isinstance(directions, str | Path) else directions
    return Studio(Workbench(model, listed, out, weights, clip_weights, device, precision), port)
