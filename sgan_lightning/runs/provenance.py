"""The code that a run was made with."""

import inspect
import platform
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sgan_lightning import registry
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.sections import COLLECTIONS, COMPONENTS


def provenance(experiment: Experiment) -> dict[str, Any]:
    """Versions by distribution, and the commit of each that is a checkout and of the working folder."""
    used = [(group, experiment.plugin(section)[0]) for section, group in COMPONENTS.items()]
    used += [
        (group, experiment.plugin(group, key)[0]) for group in COLLECTIONS for key in experiment.config[group]
    ]
    versions = {"python": platform.python_version()}
    versions |= {name: _version(name) for name in ("sgan-lightning", "torch", "lightning")}
    folders = {"working folder": Path.cwd(), "sgan-lightning": Path(__file__).parent}
    for group, name in used:
        if (distribution := registry.find(group, name).dist) and distribution.name:
            versions[distribution.name] = distribution.version
            folders.setdefault(distribution.name, Path(inspect.getfile(registry.load(group, name))).parent)
    commits = {name: commit for name, folder in folders.items() if (commit := _commit(folder))}
    return {"time": datetime.now(UTC).isoformat(timespec="seconds"), "versions": versions, "commits": commits}


_version = cache(version)


@cache
def _commit(folder: Path) -> str | None:
    """With "-dirty" if tracked files differ from it. An environment inside a checkout is no part of that."""
    if not {"site-packages", "dist-packages"} & set(folder.parts):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=10
            ).stdout.strip()
    return None
