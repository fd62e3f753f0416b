"""The parts of an experiment that belong to the platform, not to a plugin."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from sgan_lightning.data import DataSettings
from sgan_lightning.interfaces import Derived, LocalPath, Schedule


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """How long and in what batches a run trains, and what it writes on the way.

    Args:
        kimg: The run ends after this many thousand real images. `auto` leaves it to the variant.
        batch: How many images a step takes, over all devices.
        micro_batch: The most images that one device takes in one pass. `auto` is the most that fit.
        init_from: The MODEL whose weights the run starts from, to fine-tune it.
        max_seconds: The run saves and stops, unfinished, this long after it starts.
        log_every_kimg: How often a row is added to metrics.jsonl.
        sample_every_kimg: How often a grid of samples is drawn and the run's health is checked.
        evaluate_every_kimg: How often the model is scored. The last step is always scored.
        best_by: Which score picks the best model. By default it is the first that was not trained against.
        checkpoint_every_kimg: How often a checkpoint is saved.
        checkpoint_every_seconds: A checkpoint is also saved after this long without one.
        keep_latest: How many of the newest checkpoints are kept.
        keep_milestones: How many older checkpoints are kept, spread evenly over the run.
        workers: How many processes read images for each device. `auto` uses none for a cached set.
    """

    kimg: Annotated[PositiveFloat, Derived(lambda spec, batch: 5000)] = 5000
    batch: Annotated[
        PositiveInt | Schedule, Derived(lambda spec, batch: max(min(4096 // spec.resolution, 32), 4))
    ] = 32
    micro_batch: PositiveInt | Schedule | Literal["auto"] = "auto"
    init_from: LocalPath | None = None
    max_seconds: PositiveFloat | None = None
    log_every_kimg: PositiveFloat = 1
    sample_every_kimg: PositiveFloat = 50
    evaluate_every_kimg: PositiveFloat = 200
    best_by: str | None = None
    checkpoint_every_kimg: PositiveFloat = 50
    checkpoint_every_seconds: PositiveFloat = 600
    keep_latest: PositiveInt = 3
    keep_milestones: NonNegativeInt = 8
    workers: NonNegativeInt | Literal["auto"] = "auto"

    @property
    def last_kimg(self) -> float:
        """The length rounded to whole images, as the clock and the checkpoints' names count."""
        return round(self.kimg, 3)


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """Where and how a run computes. All but the last three are passed to Lightning's Trainer.

    Args:
        accelerator: The kind of device to train on. `auto` is a GPU if there is one, or else the CPU.
        devices: How many devices each machine uses, or a list of GPU indices. `auto` is all the GPUs.
        num_nodes: How many machines train together.
        benchmark: Let cuDNN search for its fastest algorithms.
        deterministic: Ask PyTorch for deterministic algorithms.
        detect_anomaly: Have autograd find the operation that made a NaN.
        profiler: Which of Lightning's profilers times the run.
        compile: Whether to use torch.compile. `auto` does on a GPU, in a run long enough to repay it.
        cuda_graphs: Whether to replay each phase as a CUDA graph. `auto` does if that passes its check.
        triton: Whether to use the Triton kernels. `auto` uses those that pass their check on this GPU.
    """

    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: PositiveInt | list[NonNegativeInt] | Literal["auto"] = 1
    num_nodes: PositiveInt = 1
    benchmark: bool = False
    deterministic: bool | Literal["warn"] = False
    detect_anomaly: bool = False
    profiler: Literal["simple", "advanced", "pytorch"] | None = None
    compile: bool | Literal["auto"] = "auto"
    cuda_graphs: bool | Literal["auto"] = "auto"
    triton: bool | Literal["auto"] = "auto"


@dataclass(frozen=True, kw_only=True)
class WandbSettings:
    """Where Weights & Biases records a run.

    Args:
        mode: Nothing leaves the machine unless this, or WANDB_MODE, is online.
        project: The W&B project that the run belongs to.
        entity: The user or team that owns the project.
        name: The run's name in W&B. By default it is the folder's name.
        group: Runs with one group are shown together.
        tags: Words by which W&B can filter runs.
        log_reals: Also log a grid of training images.
        log_model: Log the finished run's best model as an artifact, or its last if it has no scores.
    """

    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = "sgan-lightning"
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: tuple[str, ...] = ()
    log_reals: bool = False
    log_model: bool = False


SETTINGS: dict[str, type] = {
    "data": DataSettings,
    "train": TrainSettings,
    "trainer": TrainerSettings,
    "wandb": WandbSettings,
}
# Sections that hold one plugin, with its entry-point group; and those that hold any number.
COMPONENTS = {
    "variant": "variants",
    "generator": "generators",
    "discriminator": "discriminators",
    "loss": "losses",
}
COLLECTIONS = ("regularizers", "augmentations", "optimizers", "metrics", "callbacks", "loggers")
# The sections whose plugins decide what a run learns.
LEARNING = (*COMPONENTS, "regularizers", "augmentations", "optimizers")


def implied_name(section: str, key: str) -> str:
    """Return the plugin of an entry that names none. The keys of `optimizers` are players, not plugins."""
    return "adam" if section == "optimizers" else key
