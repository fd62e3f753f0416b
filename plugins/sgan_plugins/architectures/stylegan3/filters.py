"""Low-pass filters by the window method (Karras et al., 2021, appendix C)."""

import numpy as np
import torch
from torch import Tensor


def design_lowpass(taps: int, cutoff: float, width: float, rate: float, *, radial: bool = False) -> Tensor:
    """A Kaiser-windowed sinc, [taps], or its radially symmetric counterpart the jinc, [taps, taps].

    It sums to 1, and is float64 on the CPU wherever the network is being built.
    """
    from scipy import signal, special

    t = (np.arange(taps) - (taps - 1) / 2) / rate
    window = np.kaiser(taps, signal.kaiser_beta(signal.kaiser_atten(taps, width / (rate / 2))))
    if radial:
        phase = (2 * np.pi * cutoff * np.hypot(t, t[:, None])).clip(min=1e-30)  # J₁(x)/x has a limit at 0
        f = special.j1(phase) / phase * np.outer(window, window)
    else:
        f = np.sinc(2 * cutoff * t) * window
    return torch.from_numpy(f / f.sum())
