"""The burn-in: R3GAN's settings move along one half cosine, then stay."""

from sgan_lightning.interfaces import ImageSpec, Schedule

BURN_IN_KIMG = 20_000


def burn_in(start: float, end: float) -> Schedule:
    return Schedule("kimg", {0: start, BURN_IN_KIMG: end}, "cosine")


def fitted_gamma(spec: ImageSpec, batch: int) -> Schedule:
    """Make a γ that starts near the paper's for faces (2 at 64 px, 150 at 256 px) and falls to a tenth."""
    start = 2 * (spec.height * spec.width / 64**2) ** 1.5
    return burn_in(start, start / 10)
