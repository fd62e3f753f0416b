"""Finds the beats, loudness and bands of a sound, and moves a walk's latents with them."""

import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.latent.video import ffmpeg_program
from sgan_lightning.models.archive import check_file
from sgan_lightning.models.drawing import to_device
from sgan_lightning.models.latents import Latents, latents_of
from sgan_lightning.models.layers import layer_groups
from sgan_lightning.models.model import Model

RATE, WINDOW, HOP = 48_000, 2048, 512  # samples
ONSET_IN_WINDOW = 0.7  # how far into a window a sound has begun when the spectrum rises fastest
MEL_BANDS, LOW_HZ, HIGH_HZ = 48, 200, 4000
LOUDNESS_POWER = 0.3  # of a sound's intensity, by Stevens's law
SILENCE = 3e-4  # an amplitude of -70 dB
# How far the pulse, the low band and the high band move, as shares of the way between two random latents.
REACH = (0.3, 0.2, 0.5)
FIRST_SEED = 1000  # of those latents


@contextmanager
def decoded(path: Path, seconds: float) -> Iterator[Path]:
    """Yield a temporary stereo WAV file of the first `seconds` of a file's sound."""
    if not find_spec("librosa"):
        raise UserError("Following a sound needs an extra. In your clone, run: pip install '.[audio]'")
    check_file(path)
    with TemporaryDirectory() as folder:
        wav = Path(folder, "sound.wav")
        encoding = f"-nostdin -t {seconds:f} -vn -ac 2 -ar {RATE} -map_metadata -1 -rf64 auto".split()
        command = [ffmpeg_program(), "-v", "error", "-i", f"file:{path}", *encoding, f"file:{wav}"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if "does not contain any stream" in done.stderr:
            raise UserError(f"{path} has no sound.")
        said = done.stderr.strip().rpartition("\n")[2]
        if done.returncode:
            raise UserError(f"ffmpeg could not read the sound of {path}: {said}")
        if said:
            warn(f"{path} may be damaged, and ffmpeg read what it could: {said}")
        yield wav


class Music:
    """The `beats`, `loudness`, `low` and `high` of a file from `decoded`, from 0 to 1 for each frame.

    Each is relative to the recording's own loud parts. It rises in the frame where the sound does, and
    then dies away.
    """

    def __init__(self, wav: Path, fps: float) -> None:
        import librosa

        self.seconds = librosa.get_duration(path=wav)
        if self.seconds < max(2 / fps, 0.1):
            raise UserError(f"The sound lasts {self.seconds:.2g} s, which is too short for a video.")
        times = np.arange(ONSET_IN_WINDOW * WINDOW / RATE, self.seconds - WINDOW / RATE, HOP / RATE)
        rise, total, low, high = np.concatenate(list(_measure(wav)), 1)[:, : len(times)]
        if total.max() < SILENCE:
            warn("The sound is silent, so the walk keeps a steady pace.")
        loud = _usual_peak(total)
        # An onset stands out from the rises around it, which even a steady noise has.
        least = 0.008 * loud ** (2 * LOUDNESS_POWER) + 0.3 * float(np.median(rise))
        onsets = librosa.util.peak_pick(
            rise, pre_max=4, post_max=4, pre_avg=12, post_avg=12, delta=least, wait=6
        )
        beats = np.zeros_like(rise)
        beats[onsets] = (rise[onsets] / max(_usual_peak(rise[onsets]), 6 * least)) ** 0.7

        def follow(values: np.ndarray, release_seconds: float) -> np.ndarray:
            peaks, kept = np.zeros(round(self.seconds * fps) + 1), np.exp(-1 / (release_seconds * fps))
            np.maximum.at(peaks, (times * fps).round().astype(int), values.clip(0, 1))
            return np.fromiter(accumulate(peaks, lambda held, new: max(held * kept, new)), float)

        self.beats, self.loudness = follow(beats, 0.15), follow(total / loud, 0.5)
        # A band that is nearly empty stays still.
        self.low, self.high = (follow(x / max(_usual_peak(x), 0.03 * loud), 0.2) for x in (low, high))

    def speeds(self, pace: float) -> np.ndarray:
        """Return the walk's relative speed in each frame. It never quite stops."""
        return (0.1 + 0.9 * self.loudness) ** pace

    def moving(
        self, model: Model, parts: Iterable[Latents], cells: int, pulse: float, bands: float
    ) -> Iterator[Latents]:
        """Move each frame's latents along three fixed directions, so that a sound always looks the same."""
        seeds = range(FIRST_SEED, FIRST_SEED + 6)
        ends = latents_of(model, seeds, label=model.resolve_label(None)).inputs
        directions = ends[:3] - ends[3:]
        if model.has_w:
            groups = layer_groups(model.style_generator("bands"))
            directions[1, groups["coarse"].stop :] = directions[2, : groups["fine"].start] = 0
        strengths = np.multiply(REACH, [pulse, bands * model.has_w, bands * model.has_w])
        amounts = torch.from_numpy(np.c_[self.beats, self.low, self.high] * strengths).float()
        amounts, start = to_device(amounts, model.device), 0
        for latents in parts:
            end = start + len(latents) // cells
            by_cell = amounts[start:end].repeat_interleave(cells, 0)
            moved = latents.inputs + torch.tensordot(by_cell, directions, 1)
            yield replace(latents, ws=moved) if model.has_w else replace(latents, z=moved)
            start = end


def _measure(wav: Path) -> Iterator[np.ndarray]:
    """Yield [4, hops] a block at a time: the spectrum's rise, and the amplitude in all, low and high."""
    import librosa

    hertz = librosa.mel_frequencies(MEL_BANDS + 2, fmax=16_000)[1:-1]
    filters = librosa.filters.mel(sr=RATE, n_fft=WINDOW, n_mels=MEL_BANDS, fmax=16_000, norm=None)
    before = np.zeros((MEL_BANDS, 2))
    for block in librosa.stream(wav, block_length=512, frame_length=WINDOW, hop_length=HOP, fill_value=0):
        spectrum = librosa.stft(block, n_fft=WINDOW, hop_length=HOP, center=False)
        power = filters @ np.abs(spectrum / (WINDOW / 2)) ** 2
        heard = np.c_[before, power**LOUDNESS_POWER]
        rise, before = (heard[:, 2:] - heard[:, :-2]).clip(0).mean(0), heard[:, -2:]
        bands = power, power[hertz < LOW_HZ], power[hertz > HIGH_HZ]
        yield np.stack([rise, *(np.sqrt(band.sum(0)) for band in bands)])


def _usual_peak(values: np.ndarray) -> float:
    return max(float(np.percentile(values, 95)) if len(values) else 0, SILENCE)
