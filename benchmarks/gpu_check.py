"""Benchmarks and tests on a GPU, most important first, within a time limit. `make gpu-check` runs this.

Usage: python benchmarks/gpu_check.py OUT SECONDS [KEY=VALUE...]

Each row has its own process, so a fault on the GPU ends that row alone. A row whose result is already in
OUT is not run again, so repeating the command goes on where the time ran out.
"""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from sgan_lightning.runs.launch import preview

SGAN = [sys.executable, "-m", "sgan_lightning"]
AT_256 = ["data.source=sample", "data.resolution=256", "data.channels=3", "trainer.accelerator=cuda"]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "8", "-m", "gpu"]
WHOLE_JOB = [sys.executable, str(Path(__file__).with_name("whole_jobs.py"))]
SMALL_RUN = ["data.max_images=1000", "wandb.mode=disabled"]
BACKBONES = "backbone", "trunk", "encoder", "cnn"
NO_COMPILE = "trainer.compile=false"
FAST_PATH_TESTS = ["tests/nn/test_kernels.py", "tests/training/test_replay.py"]
UNFINISHED = 75  # the status of a training that stopped at its time limit


@dataclass
class Row:
    """One process and one line of the report. Targets are for one H100."""

    name: str
    targets: dict[str, float] = field(default_factory=dict, kw_only=True)
    environment: dict[str, str] = field(default_factory=dict, kw_only=True)

    def command(self, out: Path, overrides: list[str]) -> list[str]:
        raise NotImplementedError

    def report(self, output: str) -> str:
        result = json.loads(output)
        return ", ".join(f"{key} {value:,.2f}" for key, value in result.items()) + self.verdicts(result)

    def verdicts(self, result: dict[str, float]) -> str:
        """Say which targets were met. A rate must reach its target, and anything else must stay under it."""
        line = ""
        for key, target in self.targets.items():
            met = result[key] >= target if key.endswith("_per_s") else result[key] <= target
            line += f"; {key} {target:,g} {'met' if met else 'MISSED'}"
        return line


def at_256(recipe: str) -> list[str]:
    """Return a recipe's settings at 256 px. Backbones get random weights, which cost the same."""
    config, backbones = preview(recipe).config, {}
    for network in ("generator", "discriminator"):
        settings = config[network]
        backbones |= {
            f"{network}.backbones.{key}": each for key, each in settings.get("backbones", {}).items()
        }
        backbones |= {f"{network}.{key}": settings[key] for key in BACKBONES if settings.get(key)}
    untrained = [
        f"{key}={json.dumps(({'model': each} if isinstance(each, str) else each) | {'pretrained': False})}"
        for key, each in backbones.items()
    ]
    return [recipe, *AT_256, *untrained]


@dataclass
class Benchmark(Row):
    recipe: str
    settings: list[str] = field(default_factory=list)

    def configs(self) -> list[str]:
        return [*at_256(self.recipe), "metrics=null", "train.batch=32", *self.settings]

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
        return line + self.verdicts(result)


@dataclass
class Tests(Row):
    arguments: list[str]

    def command(self, out: Path, overrides: list[str]) -> list[str]:
        return [*PYTEST, *self.arguments]

    def report(self, output: str) -> str:
        return output.splitlines()[-1]


class Training(Row):
    def command(self, out: Path, overrides: list[str]) -> list[str]:
        brief = "metrics=null", "train.batch=32", "train.sample_every_kimg=2", "train.max_seconds=40"
        configs = *at_256("stylegan2-ada"), *SMALL_RUN, *brief, *overrides
        return [*SGAN, "train", *configs, "--out", str(out / "run")]

    def report(self, output: str) -> str:
        return "look at the grids in run/samples"


class Generating(Row):
    """Draws from the model that `Training` left."""

    def command(self, out: Path, overrides: list[str]) -> list[str]:
        return [*WHOLE_JOB, "generate", str(out / "run")]


class WholeTraining(Row):
    """Trains `aided` to its end. Each try gets a new folder, since a resumed run would seem quick."""

    def command(self, out: Path, overrides: list[str]) -> list[str]:
        folder = out / f"aided-{time.strftime('%Y%m%d-%H%M%S')}"
        return [*WHOLE_JOB, "train", str(folder), *at_256("aided"), *SMALL_RUN, *overrides]


def widths(generator: int) -> list[str]:
    """Return the widths of the official runs at 256 px. StyleGAN2's follow from the resolution."""
    return [f"generator.channel_base={generator}", "discriminator.channel_base=16384"]


ROWS: list[Row] = [
    Benchmark(
        "stylegan2-ada",
        "stylegan2-ada",
        targets={"seconds_per_kimg": 2.3, "peak_memory_mb": 10_240, "generate_images_per_s": 4400},
    ),
    Tests("kernels-and-graphs", FAST_PATH_TESTS),
    Benchmark("aided", "aided", ["train.batch=16"]),
    Training("training"),
    Generating("generate-50000", targets={"images_per_s": 4400}),
    WholeTraining("aided-whole", targets={"over_bare_steps": 1.2}),
    Benchmark("stylegan2-ada-as-a-t4", "stylegan2-ada", environment={"SGAN_AS_OLDER_CARD": "1"}),
    Benchmark("stylegan2-ada-uncompiled", "stylegan2-ada", [NO_COMPILE], targets={"seconds_per_kimg": 3.3}),
    Benchmark("stylegan3-t", "stylegan3-t", widths(16384), targets={"seconds_per_kimg": 7.3}),
    Benchmark("fast", "fast", ["train.batch=16"], targets={"seconds_per_kimg": 0.6}),
    Benchmark(
        "stylegan2-ada-1024",
        "stylegan2-ada",
        ["data.resolution=1024", "train.batch=4"],
        targets={"seconds_per_kimg": 30},
    ),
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


def run(row: Row, out: Path, overrides: list[str], seconds: float) -> str:
    result, log = out / f"{row.name}.out", out / f"{row.name}.log"
    if not result.exists():
        with log.open("w") as errors:
            done = subprocess.run(
                row.command(out, overrides),
                env=os.environ | row.environment,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                timeout=seconds,
            )
            errors.write(done.stdout)
        if done.returncode not in (0, UNFINISHED):
            return f"FAILED: see {log}"
        result.write_text(done.stdout)
    return row.report(result.read_text())


def main(out: Path, seconds: float, overrides: list[str]) -> int:
    """Run the rows, and count the failures. A missed target is only printed, as it depends on the GPU."""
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
