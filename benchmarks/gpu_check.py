"""Benchmarks every recipe and every option at 256 px, beside the targets. `make gpu-check` runs this.

Usage: python benchmarks/gpu_check.py OUT [KEY=VALUE...]
"""

import gc
import json
import sys
import time
import traceback
from pathlib import Path
from typing import NamedTuple

import torch

from sgan_lightning.config.layers import ConfigSource
from sgan_lightning.benchmark import benchmark
from sgan_lightning.runs.launch import preview

AT_256 = {
    "data": {"source": "sample", "resolution": 256, "channels": 3},
    "train": {"batch": 32},
    "trainer": {"accelerator": "cuda"},
    "metrics": None,
}
# The widths of the official runs at 256 px. StyleGAN2's are derived from the resolution.
WIDTHS = {
    "stylegan3-t": ["generator.channel_base=16384", "discriminator.channel_base=16384"],
    "stylegan3-r": ["generator.channel_base=32768", "discriminator.channel_base=16384"],
}
# Seconds per kimg: ours to meet on one H100, and the official code's on one A100.
TARGETS = {"stylegan2-ada": (4, 12.5), "stylegan3-t": (20, 49.8)}


class Row(NamedTuple):
    recipe: str
    options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "+".join([self.recipe, *self.options])

    def configs(self) -> list[ConfigSource]:
        """Backbones get random weights, which cost the same and need no network."""
        backbones = preview(self.recipe).config["discriminator"].get("backbones") or {}
        untrained = {
            key: ({"model": choice} if isinstance(choice, str) else choice) | {"pretrained": False}
            for key, choice in backbones.items()
        }
        return [
            self.recipe,
            AT_256,
            *[{"discriminator": {"backbones": untrained}}] * bool(untrained),
            *WIDTHS.get(self.recipe, []),
            *(f"trainer.{option}=true" for option in self.options),
        ]


# One process shares cuDNN's searches. The options go last, since a fault on the GPU would end all later rows.
ROWS = [
    *map(Row, TARGETS),
    *map(Row, ["pggan", "pggan-residual", "stylegan", "stylegan2", "stylegan3-r", "stylegan-xl", "fast"]),
    Row("stylegan3-t", ("triton",)),
    Row("stylegan2-ada", ("cuda_graphs",)),
    Row("stylegan2-ada", ("compile", "cuda_graphs")),
]


def measure(row: Row, out: Path, overrides: list[str]) -> str:
    began = time.monotonic()
    result = benchmark(*row.configs(), *overrides, steps=8)
    (out / f"{row.name}.json").write_text(json.dumps(result, indent=2))
    seconds = result["seconds_per_kimg"]
    line = (
        f"{seconds:8.2f}{result['generate_images_per_s']:12.0f}{result['peak_memory_mb']:8.0f}"
        f"{result['share_of_peak']:9.0%}{time.monotonic() - began:7.0f}"
    )
    if row.recipe in TARGETS:
        target, official = TARGETS[row.recipe]
        verdict = "met" if seconds <= target else "MISSED"
        line += f"  {verdict}: at most {target} on an H100 (the official code on an A100: {official})"
    return line


def main(out: Path, overrides: list[str]) -> int:
    """The number of rows that could not run. A missed target is printed, as it depends on the GPU."""
    out.mkdir(parents=True, exist_ok=True)
    print(f"{'':36}{'s/kimg':>8}{'generated/s':>12}{'MB':>8}{'of peak':>9}{'took s':>7}  Target")
    failures = 0
    for row in ROWS:
        try:
            line = measure(row, out, overrides)
        except Exception as error:
            (out / f"{row.name}.log").write_text(traceback.format_exc())
            line, failures = f"FAILED: {error!r:.200}", failures + 1
        print(f"{row.name:36}{line}", flush=True)
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
    return failures


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
