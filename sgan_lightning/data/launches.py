"""Lets the ranks of a launch list a source once between them, before they can talk to each other."""

import os
import uuid
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from sgan_lightning.data import cache
from sgan_lightning.data.source import Listing, Source

_scans: Counter[str] = Counter()  # so that a script's second training lists its data afresh


def scan_once(source: Source) -> Listing:
    """The first rank to arrive scans, and leaves its listing in the cache for the others."""
    if not isinstance(source.location, Path):
        return source.scan()
    name = cache.key(_launch(), source.settings)
    _scans[name] += 1
    return Listing(**cache.memoized(cache.key(name, _scans[name]), lambda: asdict(source.scan())))


def _launch() -> str:
    """A text that the ranks of this launch share, and no other process has."""
    environment = os.environ
    if errors := environment.get("TORCHELASTIC_ERROR_FILE"):  # SCRATCH/attempt_N/RANK/error.json
        return str(Path(errors).parent.parent)
    if int(environment.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        return " ".join(
            environment.get(f"SLURM_{part}", "") for part in ("JOB_ID", "RESTART_COUNT", "STEP_ID")
        )
    # Lightning's first rank starts the others, which inherit its environment.
    if environment.get("LOCAL_RANK", "0") == "0" or "SGAN_LAUNCH" not in environment:
        environment["SGAN_LAUNCH"] = uuid.uuid4().hex
    return environment["SGAN_LAUNCH"]
