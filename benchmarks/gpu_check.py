"""Benchmarks and tests on a GPU, most important first, within a time limit. `make gpu-check` runs this.

Usage: python benchmarks/gpu_check.py OUT SECONDS [KEY=VALUE...]

Each row has its own process, so a fault on the GPU ends that row alone. A row whose result is already in
OUT is not run again, so repeating the command goes on where the time ran out.
"""

import json
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from sgan_lightning.runs.launch import preview

SGAN = [sys.executable, "-m", "sgan_lightning"]
AT_256 = [
    "data.source=sample",
    "data.resolution=256",
    "data.channels=3",
    "metrics=null",
    "trainer.accelerator=cuda",
]
NO_COMPILE = "trainer.compile=false"
FAST_PATH_TESTS = ["tests/nn/test_kernels.py", "tests/training/test_replay.py"]
UNFINISHED = 75  # the status of a training that stopped at its time limit


@dataclass
class Benchmark:
    """Targets are for one H100: the most seconds and MB, and the fewest images generated a second."""

    name: str
    recipe: str
    settings: list[str] = field(default_factory=list)
    targets: dict[str, float] = field(default_factory=dict)

    def configs(self) -> list[str]:
        """Backbones get random weights, which cost the same and need no network."""
        discriminator = preview(self.recipe).config["discriminator"]
        backbones = {f"backbones.{key}": each for key, each in (discriminator.get("backbones") or {}).items()}
        backbones |= {key: discriminator[key] for key in ("backbone",) if key in discriminator}
        untrained = [
            f"discriminator.{key}="
            + json.dumps(({"model": each} if isinstance(each, str) else each) | {"pretrained": False})
            for key, each in backbones.items()
        ]
        return [self.recipe, *AT_256, "train.batch=32", *untrained, *self.settings]

    def command(self, out: Path, overrides: list[str]) -> list[str]:
        return [*SGAN, "benchmark", *self.configs(), *overrides, "--json"]

    def report(self, output: str) -> str:
        result = json.loads(output)
        line = (
            f"{result['seconds_per_kimg']:.2f} s/kimg, {result['generate_images_per_s']:,.0f} generated/s, "
            f"{result['peak_memory_mb']:,.0f} MB, {result['share_of_peak']:.0%} of peak"
        )
        if eager := [name for name in result["replayable"] if name not in result["replayed"]]:
            line += f"; NOT REPLAYED: {', '.join(eager)}"
        for key, target in self.targets.items():
            met = result[key] >= target if key == "generate_images_per_s" else result[key] <= target
            line += f"; {key} {target:,g} {'met' if met else 'MISSED'}"
        return line


@dataclass
class Tests:
    name: str
    arguments: list[str]

    def command(self, out: Path, overrides: list[str]) -> list[str]:
        return [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-n",
            "auto",
            "--maxprocesses",
            "8",
            "-m",
            "gpu",
            *self.arguments,
        ]

    def report(self, output: str) -> str:
        return output.splitlines()[-1]


@dataclass
class Training:
    name: str

    def command(self, out: Path, overrides: list[str]) -> list[str]:
        brief = [
            "data.max_images=1000",
            "train.sample_every_kimg=2",
            "train.max_seconds=40",
            "wandb.mode=disabled",
        ]
        return [
            *SGAN,
            "train",
            "stylegan2-ada",
            *AT_256,
            "train.batch=32",
            *brief,
            *overrides,
            "--out",
            str(out / "run"),
        ]

    def report(self, output: str) -> str:
        return "look at the grids in run/samples"


def widths(generator: int) -> list[str]:
    """Of the official runs at 256 px. StyleGAN2's follow from the resolution."""
    return [f"generator.channel_base={generator}", "discriminator.channel_base=16384"]


ROWS: list[Benchmark | Tests | Training] = [
    Benchmark(
        "stylegan2-ada",
        "stylegan2-ada",
        targets={"seconds_per_kimg": 2.3, "peak_memory_mb": 10_240, "generate_images_per_s": 4400},
    ),
    Tests("kernels-and-graphs", FAST_PATH_TESTS),
    Benchmark("stylegan2-ada-uncompiled", "stylegan2-ada", [NO_COMPILE], {"seconds_per_kimg": 3.3}),
    Benchmark("stylegan3-t", "stylegan3-t", widths(16384), {"seconds_per_kimg": 7.3}),
    Benchmark("fast", "fast", ["train.batch=16"], {"seconds_per_kimg": 0.6}),
    Benchmark(
        "stylegan2-ada-1024",
        "stylegan2-ada",
        ["data.resolution=1024", "train.batch=4"],
        {"seconds_per_kimg": 30},
    ),
    Training("training"),
    Tests(
        "other-tests",
        ["tests", "plugins/sgan-r3gan/tests", *(f"--ignore={path}" for path in FAST_PATH_TESTS)],
    ),
    Benchmark("stylegan3-r", "stylegan3-r", [*widths(32768), NO_COMPILE]),
    *(
        Benchmark(name, name, [NO_COMPILE])
        for name in ("pggan", "pggan-residual", "stylegan", "stylegan2", "stylegan-xl")
    ),
]


def run(row: Benchmark | Tests | Training, out: Path, overrides: list[str], seconds: float) -> str:
    result, log = out / f"{row.name}.out", out / f"{row.name}.log"
    if not result.exists():
        with log.open("w") as errors:
            done = subprocess.run(
                row.command(out, overrides), stdout=subprocess.PIPE, stderr=errors, text=True, timeout=seconds
            )
            errors.write(done.stdout)
        if done.returncode not in (0, UNFINISHED):
            return f"FAILED: see {log}"
        result.write_text(done.stdout)
    return row.report(result.read_text())


def main(out: Path, seconds: float, overrides: list[str]) -> int:
    """The number of rows that failed. A missed target is only printed, as it depends on the GPU."""
    out.mkdir(parents=True, exist_ok=True)
    deadline, failures = time.monotonic() + seconds, 0
    for row in ROWS:
        try:
            line = run(row, out, overrides, max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            line = "out of time: run this again to go on"
        failures += line.startswith("FAILED")
        print(f"{row.name:26}{line}", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
