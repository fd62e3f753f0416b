"""Train, compare and use every generation of StyleGAN."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sgan_lightning.evaluation import evaluate as evaluate
    from sgan_lightning.latent import blend as blend
    from sgan_lightning.latent import directions as directions
    from sgan_lightning.latent import drag as drag
    from sgan_lightning.latent import edit as edit
    from sgan_lightning.latent import interpolate as interpolate
    from sgan_lightning.latent import mix as mix
    from sgan_lightning.latent import project as project
    from sgan_lightning.models import generate as generate
    from sgan_lightning.models import info as info
    from sgan_lightning.models import load as load
    from sgan_lightning.reports import compare as compare
    from sgan_lightning.reports.timelapse import timelapse as timelapse
    from sgan_lightning.runs import resume as resume
    from sgan_lightning.runs import train as train
    from sgan_lightning.sweeps import sweep as sweep

# Imported on first use, so that `sgan --help` does not wait for torch.
_HOMES = {
    "blend": "latent",
    "compare": "reports",
    "directions": "latent",
    "drag": "latent",
    "edit": "latent",
    "evaluate": "evaluation",
    "generate": "models",
    "info": "models",
    "interpolate": "latent",
    "load": "models",
    "mix": "latent",
    "project": "latent",
    "resume": "runs",
    "sweep": "sweeps",
    "timelapse": "reports.timelapse",
    "train": "runs",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
