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
        kimg: Thousands of real images after which the run ends; auto is the variant's choice.
        batch: Images in a step, over all devices.
        micro_batch: The most images in one pass on one device; auto is the most that fit.
        init_from: A MODEL to fine-tune.
        max_seconds: Stop and save, unfinished, this long after starting.
        log_every_kimg: Interval between rows of metrics.jsonl.
        sample_every_kimg: Interval between sample grids and health checks.
        evaluate_every_kimg: Interval between scores. The last step is always scored.
        best_by: The score that picks the best checkpoint; by default the first.
        checkpoint_every_kimg: Interval between checkpoints.
        checkpoint_every_seconds: The longest time without a checkpoint.
        keep_latest: How many of the newest checkpoints are kept.
        keep_milestones: The most older checkpoints kept, evenly spread over the run.
        workers: Processes that read images for each device; auto uses none for a cached set.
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
        """`kimg` in whole images, as the clock and the checkpoints' names count."""
        return round(self.kimg, 3)


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """Where and how a run computes. All but the last three are passed to Lightning's Trainer.

    Args:
        accelerator: auto is CUDA if there is one, else the CPU.
        devices: How many devices on each node, or a list of GPU indices; auto is all the GPUs.
        num_nodes: How many machines.
        benchmark: Let cuDNN search for its fastest algorithms.
        deterministic: Ask PyTorch for deterministic algorithms.
        detect_anomaly: Have autograd find the operation that made a NaN.
        profiler: One of Lightning's profilers.
        compile: Use torch.compile; auto does on a GPU, in a run long enough to repay it.
        cuda_graphs: Replay each phase as a CUDA graph; auto does where that passes its check.
        triton: Use the Triton kernels; auto uses those that pass their check on this GPU.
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
        project: The W&B project.
        entity: The user or team that owns it.
        name: The run's name; by default its folder's.
        group: Runs with one group are shown together.
        tags: Labels for the run.
        log_reals: Also log a grid of training images.
        log_model: When the run finishes, log its best model as an artifact; without scores, its last.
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
    """The plugin of an entry that names none. The keys of `optimizers` are players, not plugins."""
    return "adam" if section == "optimizers" else key
