import pytest
import torch

from sgan_lightning.errors import UserError
from sgan_lightning.nn import kernels
from sgan_lightning.testing import Taped
from sgan_lightning.testing.tape import TapeRecorder
from sgan_lightning.training import GANModule
from sgan_lightning.training.speed import fast_step
from sgan_plugins.losses import Hinge
from sgan_plugins.regularizers.path_length import PathLength
from small import Probe, fit, networks

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(fast_step, "PROBED_DEVICES", ("cpu",))
    monkeypatch.setattr(fast_step, "_has_room_to_spare", lambda device: True)
    monkeypatch.setattr(fast_step.gc, "collect", lambda: None)


def sizes_trained_with(room, **options):
    sizes = []

    def penalty(self, batch):
        if len(batch.reals) > room:
            raise torch.OutOfMemoryError
        sizes.append(len(batch.reals))
        return self.scale

    class Declared(Probe):
        replayable = True

    module = GANModule(*networks(), Hinge(), {"probe": Declared("generator", penalty, interval=4)})
    module.micro_batch, module.acceleration = "auto", Taped(**options)
    fit(module, 1, torch.rand(48, 1, 8, 8) * 2 - 1, batch=48)
    return sizes


@pytest.mark.parametrize(("room", "expected"), [(99, 48), (47, 24), (15, 12), (7, 4)])
def test_the_micro_batch_divides_the_batch_and_holds_whole_groups(room, expected):
    assert set(sizes_trained_with(room, cuda_graphs=False)) == {expected}


def test_a_model_that_cannot_fit_says_what_to_lower():
    with pytest.raises(UserError, match="channel_base"):
        sizes_trained_with(3)


def test_the_memory_of_the_graphs_counts(monkeypatch):
    record, failures = TapeRecorder.record, [torch.OutOfMemoryError()]

    def record_after_failing(self, function):
        if failures:
            raise failures.pop()
        return record(self, function)

    monkeypatch.setattr(TapeRecorder, "record", record_after_failing)
    assert sizes_trained_with(99, cuda_graphs=True)[-1] == 24


def test_measuring_leaves_no_trace():
    def trained(micro_batch):
        torch.manual_seed(0)
        module = GANModule(*networks(), Hinge(), {"path_length": PathLength()})
        module.micro_batch = micro_batch
        fit(module, 2)
        return module.state_dict(), torch.get_rng_state()

    torch.testing.assert_close(trained("auto"), trained(None), rtol=0, atol=0)


def test_a_card_too_small_for_the_kernel_check_gets_the_same_advice(monkeypatch):
    monkeypatch.setattr(kernels, "has_kernels", lambda device: True)
    monkeypatch.setattr(fast_step, "PROBED_DEVICES", ())
    with pytest.raises(UserError, match="channel_base"):
        sizes_trained_with(3)
