import io

import pytest
import torch

from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Clock, ImageSpec, Schedule
from sgan_plugins.augmentations.ada import ADA

SPEC = ImageSpec(3, 8, 8)
STEP = 4 * 32 / 500_000
FLOAT32 = 1e-7  # the precision of p


def steer(ada, statistics, first_step=0):
    """p after each step."""
    history = []
    for step, overfitting in enumerate(statistics, first_step):
        clock = Clock(images=32 * step, steps=step, batch=32)
        ada.observe(torch.tensor(float(overfitting)))
        ada.update(clock)
        history.append(ada.report(clock)["p"])
    return history


def test_p_moves_every_fourth_step_by_the_mean_since_the_last():
    history = steer(ADA(SPEC, p=0.5), [1, 1, 1, 0, 0, 0, 1, 1, 0.7, 0.7, 0.6, 0.5])
    assert history == pytest.approx([0.5] * 3 + [0.5 + STEP] * 4 + [0.5] * 4 + [0.5 + STEP], abs=FLOAT32)


@pytest.mark.parametrize(
    ("settings", "overfitting", "end"),
    [({}, 0, 0), ({}, 1, 0.8), ({"max_p": 0.3}, 1, 0.3), ({"max_p": None}, 1, 1.28)],
)
def test_p_stays_within_its_limits(settings, overfitting, end):
    assert steer(ADA(SPEC, adjust_kimg=1, **settings), [overfitting] * 40)[-1] == pytest.approx(end)


def test_a_nan_costs_one_adjustment():
    history = steer(ADA(SPEC, p=0.5, interval=1), [float("nan"), 1])
    assert history == pytest.approx([0.5, 0.5 + STEP / 4], abs=FLOAT32)


def test_the_steered_p_gates_the_images():
    ada, images = ADA(SPEC, transforms={"brightness": 1}, adjust_kimg=0.256), torch.zeros(2000, 3, 1, 1)
    steer(ada, [1] * 4)
    assert (ada(images, Clock()) != 0).float().mean() == pytest.approx(0.5, abs=0.04)


def test_resuming_between_adjustments_is_exact(device):
    statistics = [1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1, 1]
    unbroken, stopped, resumed = (ADA(SPEC, p=0.1).to(device) for _ in range(3))
    steer(stopped, statistics[:6])
    file = io.BytesIO()
    torch.save(stopped.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert steer(resumed, statistics[6:], first_step=6) == steer(unbroken, statistics)[6:]


def test_without_a_target_p_follows_its_setting():
    held = ADA(SPEC, target=None, p=0.9)
    assert not held.adaptive
    assert steer(held, [1] * 8) == [0.9] * 8
    scheduled = ADA(SPEC, target=None, p=Schedule("kimg", {0: 0, 10: 0.5}))
    assert scheduled.report(Clock(images=5000)) == {"p": 0.25}


def test_the_cap_is_reported_where_it_applies():
    assert ADA(SPEC).adaptive
    assert ADA(SPEC).report(Clock()) == {"p": 0, "max_p": 0.8}
    assert ADA(SPEC, max_p=None).report(Clock()) == {"p": 0}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"p": Schedule("kimg", {0: 0.1})}, "Set target to null"),
        ({"p": 0.9}, "above its max_p"),
        ({"p": 50, "target": None}, "between 0 and 1"),
    ],
)
def test_contradictions_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        ADA(SPEC, **settings)
