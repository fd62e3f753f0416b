"""Random numbers for scoring, which leave training's random state unchanged."""

from contextlib import AbstractContextManager

import numpy as np
import torch

from sgan_lightning.devices import own_randomness


def seeded(device: torch.device, *key: int) -> AbstractContextManager[None]:
    """Within this block the global generators of the CPU and of `device` follow from `key` alone."""
    return own_randomness(device, int(np.random.SeedSequence([len(key), *key]).generate_state(1)[0]))
