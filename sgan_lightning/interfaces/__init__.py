"""The contracts between the platform and its plugins.

A plugin's keyword-only constructor parameters are its settings. If it also has a positional
parameter, the platform passes the `ImageSpec` there.
"""

from sgan_lightning.interfaces.batch import Batch, Sampler, sample_with_extras
from sgan_lightning.interfaces.clock import Clock, Schedule, Scheduled, value_at
from sgan_lightning.interfaces.metric import Extractor, Metric, Score, Trial
from sgan_lightning.interfaces.networks import (
    Discriminator,
    Encoder,
    Generator,
    Growable,
    Judgement,
    Loss,
    Network,
    Noise,
    Stage,
    StyleGenerator,
    TrunkDiscriminator,
)
from sgan_lightning.interfaces.objective import Augmentation, ImageKind, Optimizer, Pass, Player, Regularizer
from sgan_lightning.interfaces.part import Part, declares
from sgan_lightning.interfaces.replay import device_scalar, fixed_shapes, guarded, host_sync_is_free
from sgan_lightning.interfaces.settings import Derived, InMemorySource, LocalPath, Share
from sgan_lightning.interfaces.snapshot import Format, SavedNetwork, Snapshot
from sgan_lightning.interfaces.spec import ImageSpec

__all__ = [
    "Augmentation",
    "Batch",
    "Clock",
    "Derived",
    "Discriminator",
    "Encoder",
    "Extractor",
    "Format",
    "Generator",
    "Growable",
    "ImageKind",
    "ImageSpec",
    "InMemorySource",
    "Judgement",
    "LocalPath",
    "Loss",
    "Metric",
    "Network",
    "Noise",
    "Optimizer",
    "Part",
    "Pass",
    "Player",
    "Regularizer",
    "Sampler",
    "SavedNetwork",
    "Schedule",
    "Scheduled",
    "Score",
    "Share",
    "Snapshot",
    "Stage",
    "StyleGenerator",
    "Trial",
    "TrunkDiscriminator",
    "declares",
    "device_scalar",
    "fixed_shapes",
    "guarded",
    "host_sync_is_free",
    "sample_with_extras",
    "value_at",
]
