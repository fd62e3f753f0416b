from functools import partial
from pathlib import Path
from threading import Event

import pytest

from latent.test_text import colours  # noqa: F401
from projection.stand_in import no_vgg  # noqa: F401
from sgan_lightning import train
from sgan_lightning.latent import drag, drag_steps, project
from sgan_lightning.studio.task import Task
from small import tiny


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Conditional, with three checkpoints."""
    settings = "data.conditional=true", "train.kimg=0.012", "train.checkpoint_every_kimg=0.004"
    return train(*tiny(), *settings, out=tmp_path_factory.mktemp("run"))


@pytest.fixture
def quick(monkeypatch, no_vgg, colours):  # noqa: F811
    """Stand-ins for VGG-16 and CLIP, and projections and drags of a few steps."""
    monkeypatch.setattr("sgan_lightning.evaluation.weights._in_cache", lambda origin: Path(__file__))
    for function in (drag, drag_steps):
        monkeypatch.setitem(function.__kwdefaults__, "steps", 10)
    monkeypatch.setattr("sgan_lightning.latent.project", partial(project, steps=6))


@pytest.fixture
def gate(monkeypatch):
    """Tasks wait after their first step until it is set, or until they are stopped."""
    gate, storing = Event(), Task.storing

    def held(task):
        while (task.share or "step" in task.status) and not task.stopped and not gate.wait(0.05):
            task.bench.check_open()
        return storing(task)

    monkeypatch.setattr(Task, "storing", held)
    yield gate
    gate.set()
