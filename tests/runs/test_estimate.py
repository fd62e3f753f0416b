"""What a run says of its time and memory before it starts, and where it trains on a Mac."""

import math
import re
import sys
from types import SimpleNamespace

import pytest
import torch

from sgan_lightning import train
from sgan_lightning.callbacks import Progress
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec, Stage
from sgan_lightning.runs import estimate as estimates
from sgan_lightning.runs.assembly import build_module
from sgan_lightning.runs.launch import preview
from sgan_lightning.training import trials
from sgan_lightning.training.trials import StepCost
from small import assert_same_training, tiny

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
STOP = "callbacks.early_stopping={monitor: kimg, stopping_threshold: 1}"
GROWING = [
    "variant.start_resolution=4",
    "variant.fade_kimg=0",
    "variant.stable_kimg=1",
    "train.kimg=4",
    "train.batch={by: resolution, values: {4: 16, 16: 8}}",
]


@pytest.fixture
def estimate(monkeypatch):
    """Estimates 1 kimg at 4 px, 1 at 8 px and 2 at 16 px, given what each trial step costs."""
    experiment = preview(*tiny("pggan"), *GROWING).derive(spec := ImageSpec(1, 16, 16), 32)

    def estimate(cost, kimg=0, device=CPU, ranks=1, micro_batch="auto"):
        estimate.module, settings = (
            build_module(experiment, spec),
            experiment.updated("train", micro_batch=micro_batch).train,
        )
        monkeypatch.setattr(
            estimates,
            "measure_step",
            lambda _, stage, size, *__: StepCost(*cost(stage.resolution, size), size),
        )
        monkeypatch.setattr(estimates, "peak_memory_mb", lambda _: 1)
        return estimates.estimate(estimate.module, settings, kimg, device, ranks)

    return estimate


@pytest.mark.parametrize(("kimg", "ranks", "minutes"), [(0, 1, 44), (2, 1, 32), (0, 2, 22)])
def test_the_time_is_summed_over_the_stages_that_are_left(estimate, capsys, kimg, ranks, minutes):
    expected = estimate(lambda side, size: (0.06 * side * size, None), kimg, ranks=ranks)
    assert f"will take about {minutes} minutes" in capsys.readouterr().err
    assert Progress(costs=expected).slowdown(kimg) == pytest.approx(1 if kimg else 11 / 4, rel=0.01)


@pytest.mark.parametrize(("seconds", "expected"), [(7, [2]), (2, [2, 2, 4]), (0.1, [2, 2, 16, 16])])
def test_a_quick_trial_is_repeated_warm_and_on_a_larger_batch(monkeypatch, seconds, expected):
    tried = []
    monkeypatch.setattr(trials, "_time", lambda step, batch: tried.append(len(batch)) or seconds)
    module = build_module(preview(*tiny()).derive(spec := ImageSpec(1, 16, 16), 32), spec)
    assert trials.measure_step(module, Stage(16), 2, CPU, [16, 8, 4]).batch_size == expected[-1]
    assert tried == expected


def test_a_gpu_too_small_for_the_last_stage_is_refused_and_one_for_micro_batches_is_not(estimate):
    def fitting(pixels):
        def cost(side, size):
            if size * side**2 > pixels:
                raise torch.OutOfMemoryError
            return 0.01, 1

        return cost

    assert estimate(fitting(4 * 16**2), device=CUDA)
    with pytest.raises(UserError, match=r"Set train\.micro_batch=4"):
        estimate(fitting(4 * 16**2), device=CUDA, micro_batch=8)
    with pytest.raises(UserError, match="At 16 px, even 4 images at a time do not fit"):
        estimate(fitting(4 * 8**2), device=CUDA)


def test_too_little_host_memory_splits_the_batch_or_is_refused(estimate, monkeypatch):
    def taking(gigabytes):
        return lambda side, size: (5, 1024 * size * (gigabytes if side == 16 else 10))

    monkeypatch.setattr(estimates.psutil, "virtual_memory", lambda: SimpleNamespace(available=600 * 2**30))
    monkeypatch.setattr(estimates, "memory_limit", lambda: 2000 * 2**30)
    estimate(taking(100))
    assert estimate.module.micro_batch.values == {4: 16, 8: 16, 16: 4}
    with pytest.raises(UserError, match=r"At 16 px, 8 images .* Set train\.micro_batch=4"):
        estimate(taking(100), micro_batch=8)
    with pytest.raises(UserError, match="At 16 px, even 4 images"):
        estimate(taking(200))
    monkeypatch.setattr(estimates, "memory_limit", lambda: 300 * 2**30)
    with pytest.raises(UserError, match="At 16 px, even 4 images"):
        estimate(taking(100))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"memory.max": "max"}, math.inf),
        ("0::/", {"memory.max": "800"}, 800),
        ("0::/job/step", {"job/memory.max": "700", "job/step/memory.max": "max"}, 700),
        ("4:memory:/docker/a\n1:cpu,cpuacct:/", {"memory/memory.limit_in_bytes": "600"}, 600),
    ],
)
def test_a_containers_or_a_jobs_memory_limit_is_found(tmp_path, groups, files, expected):
    files = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert estimates.memory_limit(tmp_path) == expected


def test_a_long_run_says_so_before_its_first_step_and_keeps_its_weights(tmp_path, capsys):
    settings = [*tiny(), STOP, "train.log_every_kimg=0.012"]
    long = train(*settings, "train.kimg=1e6", out=tmp_path / "long")
    said = capsys.readouterr().err
    assert re.search(r"(?s)will take about [\d,]+ days.*meant for a GPU.*0\.008/1e\+06 kimg .* left", said)
    assert_same_training(long, train(*settings, out=tmp_path / "short"))
    assert "will take" not in capsys.readouterr().err


def test_a_mac_is_tried_and_left_if_its_step_is_wrong(tmp_path, monkeypatch, capsys):
    def check(module, device):
        raise RuntimeError(f"{type(module).__name__} differs on {device}")

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr("sgan_lightning.runs.launch.check_against_cpu", check)
    assert train(*tiny(), "trainer.accelerator=auto", "train.kimg=0.004", out=tmp_path).finished
    assert "StyleGAN2ADA differs on mps" in capsys.readouterr().err
