"""Times whole jobs as a user runs them, and prints JSON. `make gpu-check` runs both.

Usage: python benchmarks/whole_jobs.py generate MODEL
       python benchmarks/whole_jobs.py train NEW_FOLDER CONFIG [KEY=VALUE...]
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import timm
from safetensors.torch import save_file

from sgan_lightning import load
from sgan_lightning.runs.launch import preview


def generate(name: str) -> dict[str, float]:
    """Time `Model.generate` on 50,000 seeds, with any compiling. A CPU only rehearses, on 100."""
    model = load(name)
    seeds = range(100 if model.device.type == "cpu" else 50_000)
    model.generate(seeds[:1])  # this builds and checks the kernels, which later runs find cached
    began = time.perf_counter()
    model.generate(seeds)
    return {"images_per_s": len(seeds) / (time.perf_counter() - began)}


def train(folder: str, *configs: str) -> dict[str, float]:
    """Time `sgan train` from start to exit. Scores use a random ResNet-18, which needs no network."""
    (run := Path(folder, "run")).parent.mkdir(parents=True)
    save_file(timm.create_model("resnet18").state_dict(), weights := run.with_name("resnet18.safetensors"))
    offline = [f"metrics.{name}.weights={weights}" for name in preview(*configs).config["metrics"]]
    began = time.perf_counter()
    command = [sys.executable, "-m", "sgan_lightning", "train", *configs, *offline, "--out", str(run)]
    subprocess.run(command, check=True, stdout=sys.stderr)
    seconds = time.perf_counter() - began
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    bare = max(row.get("seconds", 0) for row in rows)  # the run's own count, which leaves out all but steps
    return {"seconds": seconds, "over_bare_steps": seconds / bare}


if __name__ == "__main__":
    print(json.dumps(generate(sys.argv[2]) if sys.argv[1] == "generate" else train(*sys.argv[2:])))
