"""Chooses the device that work runs on, and keeps side work away from training's random numbers."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError

INSTALL = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/"
OLDEST_CARD, NEWEST_CARD_OF_CUDA_12 = 5.0, 9.0  # the compute capabilities that the cu126 build covers
_warn_once = cache(warn)


def choose_device(
    name: str | torch.device = "auto", mps_check: Callable[[torch.device], object] | None = None
) -> torch.device:
    """Return the device of this name. For "auto" that is a GPU that works, or else the CPU.

    Args:
        name: One of auto, cpu, cuda, cuda:N and mps.
        mps_check: Runs a little of the work on a Mac's GPU, and raises RuntimeError if the result is not
            the CPU's. MPS lacks some operators and has had wrong ones, so "auto" takes it only after this.
    """
    if name == "auto":
        if problem := gpu_problem():
            _warn_once(f"This runs on the CPU, which is far slower. {problem}")
        elif torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if mps_check and _mps_passes(mps_check) else "cpu")
    kind, _, index = str(name).replace("gpu", "cuda").partition(":")
    if kind not in ("cpu", "cuda", "mps") or not (index or "0").isdigit():
        raise UserError(f"'{name}' is not a device. Use auto, cpu, cuda, cuda:N or mps.")
    exists = kind == "cpu" or int(index or 0) < torch.get_device_module(kind).device_count()
    if kind == "cuda" and (problem := gpu_problem(int(index or 0) if exists else 0)):
        raise UserError(problem)
    if not exists:
        raise UserError(f"This machine has no {name} device that PyTorch can use. Use auto or cpu.")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def gpu_problem(index: int = 0) -> str | None:
    """Say why PyTorch cannot use this machine's GPU and what to install, or return None if all is well."""
    if torch.cuda.is_available():
        built_for = [int(digits) / 10 for digits in re.findall(r"sm_(\d+)", str(torch.cuda.get_arch_list()))]
        major, minor = torch.cuda.get_device_capability(index)
        if not built_for or min(built_for) <= major + minor / 10 < int(max(built_for)) + 1:
            return None
        card, capability = torch.cuda.get_device_name(index), major + minor / 10
        age = "old" if capability < min(built_for) else "new"
        return f"The {card} is too {age} for torch {torch.__version__}. {_install_line(capability)}"
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):  # the user has hidden the GPUs
        return None
    if found := _nvidia_card():
        card, capability = found
        if torch.version.cuda is None:
            return f"torch {torch.__version__} has no CUDA for the {card}. {_install_line(capability)}"
        return (
            f"torch {torch.__version__} cannot start CUDA {torch.version.cuda} on the {card}, "
            f"usually because NVIDIA's driver is older and needs an update. {_install_line(capability)}"
        )
    if torch.version.hip is None and shutil.which("rocm-smi"):
        return (
            f"ROCm is installed, but torch {torch.__version__} was built without it. "
            "https://pytorch.org/get-started/locally/ gives the install line for your version of ROCm."
        )
    return None


@cache
def _nvidia_card() -> tuple[str, float] | None:
    """Ask NVIDIA's driver for the first card's name and compute capability."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
    found = re.match(r"(.+), (\d+\.\d)", subprocess.run(query, capture_output=True, text=True).stdout)
    return (found[1], float(found[2])) if found else None


def _install_line(capability: float) -> str:
    if capability < OLDEST_CARD:
        return "No current build of PyTorch runs on that card."
    build = "cu126" if capability <= NEWEST_CARD_OF_CUDA_12 else "cu130"
    return f"To get a build for that card, run: {INSTALL}{build}"


def _mps_passes(check: Callable[[torch.device], object]) -> bool:
    if not torch.backends.mps.is_available():
        return False
    try:
        check(torch.device("mps"))
    except (RuntimeError, TypeError) as error:  # MPS refuses float64 with a TypeError
        _warn_once(f"This runs on the CPU, because a trial on the Mac's GPU failed: {error}")
        return False
    return True


def random_state(device: torch.device) -> dict[str, Tensor]:
    """Return the state of the random generators of the CPU and of `device`."""
    state = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(state: dict[str, Tensor], device: torch.device) -> None:
    """Put the random generators back into a state that `random_state` gave."""
    torch.set_rng_state(state["cpu"].cpu().clone())
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type].cpu().clone(), device)


@contextmanager
def own_randomness(device: torch.device, seed: int) -> Iterator[None]:
    """Draw from `seed` within the block, and carry on afterwards as if it had not run."""
    before = random_state(device)
    kinds = {"cpu": torch.device("cpu"), device.type: device}
    set_random_state(
        {kind: torch.Generator(on).manual_seed(seed).get_state() for kind, on in kinds.items()}, device
    )
    try:
        yield
    finally:
        set_random_state(before, device)
