import pytest

from sgan_lightning.benchmark import benchmark
from sgan_plugins.regularizers.r1 import R1
from small import tiny


def test_whole_cycles_are_timed_and_each_phase_says_whether_it_can_be_replayed(monkeypatch):
    monkeypatch.setattr(R1, "replayable", False)
    lazy = ["regularizers.r1.interval=3", "regularizers.path_length={interval: 2}"]
    result = benchmark(*tiny(), *lazy, "data.resolution=8", "train.kimg=500", steps=1)
    assert result["replayable"] == {
        "generator": True,
        "path_length": True,
        "discriminator": True,
        "r1": False,
    }
    assert result["seconds_per_step"].keys() == {*result["replayable"], "other"}
    assert sum(result["seconds_per_step"].values()) == pytest.approx(4 / result["train_images_per_s"])
    assert result["total_seconds"] == pytest.approx(
        result["startup_seconds"] + 500 * result["seconds_per_kimg"]
    )
