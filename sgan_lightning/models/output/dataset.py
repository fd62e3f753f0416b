"""A data set of any size, in constant memory. The images on disk are the only record of progress."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sgan_lightning.errors import UserError
from sgan_lightning.files import locked, out_folder, write_text
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.model import Label, Model
from sgan_lightning.models.output.index import write_index
from sgan_lightning.models.output.pictures import Planned, count_missing, write_missing
from sgan_lightning.models.output.provenance import provenance, refuse_another
from sgan_lightning.models.output.shares import Shares, class_order, class_shares

RECORD = "generated.json"
SHARD_IMAGES = 1000
MAX_COUNT = 100_000_000  # shards have five digits


def write_dataset(
    model: Model,
    out: str | Path,
    count: int,
    *,
    shares: Shares | None = None,
    label: Label = None,
    **options: Any,
) -> int:
    """Seeds 0 to count - 1 in shards, with a metadata.csv. Returns how many are new.

    Classes are balanced unless `shares` or one `label` is given; `options` are those of `Model.generate`.
    Calling it again continues after a kill, or extends the set to a larger count.
    """
    if not 1 <= count <= MAX_COUNT:
        raise UserError(f"The count must be from 1 to {MAX_COUNT:,}.")
    if label is not None and shares is not None:
        raise UserError("Give shares or one label, not both.")
    chosen = None if label is None else model.resolve_label(label)
    has_vectors = isinstance(chosen, tuple) or model.label_sample is not None
    shares = {chosen: 1} if isinstance(chosen, int) else shares
    out, classes, by_index = out_folder(out), model.spec.classes, class_shares(model, shares)
    by_index = {} if has_vectors else by_index
    named = {classes[index]: str(share) for index, share in by_index.items()}
    record = {"synthetic": True, **provenance(model, **options), "shares": named}
    if isinstance(chosen, tuple):
        record["label"] = model.label_name(chosen)

    def plan() -> Iterator[Planned]:
        pairs = zip(range(count), class_order(by_index), strict=False)
        for seed, index in pairs:
            yield Planned(_name(seed), seed, model.resolve_label(chosen, seed) if has_vectors else index)

    _check_folder(out, record, count)
    with locked(out / ".lock", f"Another process is generating into {out}."):
        missing = count_missing(model, out, plan(), options)
        write_text(out / RECORD, json.dumps(record, indent=2) + "\n")
        # First, so that whatever a kill leaves has its labels.
        write_index(out, plan, () if has_vectors else classes, has_vectors)
        write_missing(model, out, plan(), missing, options)
    return missing


def _name(seed: int) -> str:
    return f"{seed // SHARD_IMAGES:05d}/seed{seed:08d}.png"


def _check_folder(out: Path, record: dict[str, Any], count: int) -> None:
    if not (out / RECORD).is_file():
        if out.exists() and any(not path.name.startswith(".") for path in out.iterdir()):
            raise UserError(f"{out} holds other files, which would be mixed in. Choose an empty folder.")
        return
    with damage_reported(out / RECORD):
        refuse_another(out, json.loads((out / RECORD).read_bytes()), record)
    if (out / _name(count)).exists():
        raise UserError(f"{out} already holds more than {count:,} images. Choose another folder.")
