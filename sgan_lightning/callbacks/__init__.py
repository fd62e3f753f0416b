"""What happens around a GAN's steps, as ordinary Lightning callbacks. None of them needs a run folder."""

from sgan_lightning.callbacks.base import Periodic
from sgan_lightning.callbacks.checkpoints import Checkpoints
from sgan_lightning.callbacks.health import Health
from sgan_lightning.callbacks.progress import Progress
from sgan_lightning.callbacks.samples import Samples
from sgan_lightning.callbacks.scores import Scores
from sgan_lightning.callbacks.stats import Stats
from sgan_lightning.callbacks.stop import Stop
from sgan_lightning.training.publishing import publish

__all__ = ["Checkpoints", "Health", "Periodic", "Progress", "Samples", "Scores", "Stats", "Stop", "publish"]
