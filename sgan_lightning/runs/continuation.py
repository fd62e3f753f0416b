"""Decides whether a folder's run is the one being asked for, and from which checkpoint it goes on."""

from pathlib import Path

from sgan_lightning.callbacks.samples import kimg_of
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.console import warn
from sgan_lightning.data import ImageSet
from sgan_lightning.errors import UserError
from sgan_lightning.models.native import HEADER, DamagedFileError, read_checkpoint
from sgan_lightning.runs.folder import Run


def trained_as(run: Run, checkpoint: Path | None) -> Experiment:
    """The config as trained, since config.yaml may be edited. Older runs have it only in checkpoints."""
    config = run.record.get("config") or (
        checkpoint and read_checkpoint(checkpoint)[HEADER]["about"].get("config")
    )
    return Experiment.recorded(config) if config else run.experiment


def check_same_settings(run: Run, asked: Experiment, trained: Experiment) -> None:
    """Paths may move, so settings are compared without them, and files by their content."""
    wanted, saved = (Experiment.recorded(each.shareable()) for each in (asked, trained))
    digests = run.record["digests"] if "digests" in run.record else run.experiment.digests()
    if changes := wanted.changes_from(saved, {}) + asked.changes_from(asked, digests):
        advice = (
            "To go on as it was, `sgan resume RUN` with its config.yaml unedited. Otherwise choose another "
            "--out, or branch with `sgan resume RUN --from KIMG --out NEW KEY=VALUE`."
        )
        raise UserError("\n  ".join([f"{run.path} holds a different experiment:", *changes]) + f"\n{advice}")


def check_same_branch(source: Run, branch: Run, from_kimg: float | None) -> None:
    """Check where a branch left its parent, by the rows that it copied, timings included."""
    shared = [ours["kimg"] for ours, theirs in zip(branch.rows, source.rows, strict=False) if ours == theirs]
    if not shared or (from_kimg is not None and shared[-1] != kimg_of(checkpoint_at(source, from_kimg))):
        raise UserError(f"{branch.path} holds a run that did not branch from there. Choose another --out.")


def describe_data(images: ImageSet) -> dict[str, object]:
    return {"fingerprint": images.fingerprint, "images": len(images), "classes": list(images.spec.classes)}


def check_same_data(run: Run, images: ImageSet) -> None:
    saved, now = run.record["data"], describe_data(images)
    if saved == now:
        return
    if saved["images"] != now["images"]:
        cause = f"it had {saved['images']:,} images and now has {len(images):,}"
    elif saved["classes"] != now["classes"]:
        cause = "its classes differ"
    else:
        cause = "the count is the same, but pixels, labels or their order differ"
    raise UserError(
        f"The data is not what {run.path} was trained on: {cause}. Restore it, or start from this run's "
        f"weights with train.init_from={run.path} and another --out."
    )


def newest_whole_checkpoint(run: Run) -> Path | None:
    for path in reversed(run.checkpoints):
        try:
            read_checkpoint(path)
        except DamagedFileError as error:
            warn(f"{error} Trying the one before it.")
        else:
            return path
    if run.checkpoints:
        raise UserError(f"Every checkpoint in {run.path} is damaged. Move them away to start the run again.")
    return None


def checkpoint_at(run: Run, kimg: float | None) -> Path:
    """Checkpoints fall on the first step past a round number, so the nearest one within a step counts."""
    if kimg is None and (newest := newest_whole_checkpoint(run)):
        return newest
    if kimg is not None and run.checkpoints:
        nearest = min(run.checkpoints, key=lambda path: abs(kimg_of(path) - kimg))
        clock = read_checkpoint(nearest)[HEADER]["clock"]
        if abs(kimg_of(nearest) - kimg) * 1000 < max(clock["batch"], clock["images"] / clock["steps"]):
            return nearest
    known = ", ".join(f"{kimg_of(path):g}" for path in run.checkpoints) or "none"
    raise UserError(f"{run.path} has no such checkpoint. It has these, in kimg: {known}.")
