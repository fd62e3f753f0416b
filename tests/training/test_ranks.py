"""Two ranks, forked so that neither pays for its imports."""

import os
import signal
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from lightning import Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ModelCheckpoint
from torch import nn
from torch.overrides import TorchFunctionMode

from sgan_lightning.callbacks import Checkpoints, Health, Progress, Samples, Stats, Stop
from sgan_lightning.interfaces import fixed_shapes
from sgan_lightning.models.native import HEADER, read_checkpoint
from sgan_lightning.testing import Taped
from sgan_lightning.testing.tape import TapeRecorder
from sgan_lightning.training import Acceleration, GANModule, GANStrategy
from sgan_lightning.training.strategy import set_private_attributes
from sgan_plugins.losses import Hinge
from sgan_plugins.regularizers.r1 import R1
from small import Probe, fit, networks

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="forks"),
    pytest.mark.filterwarnings("ignore:::lightning"),
]


class Normed(Probe):
    replayable = True


class Saving(GANModule):
    def on_train_end(self):
        graphs = list(self.step.graphs)
        torch.save((self.state_dict(), graphs), self.folder / f"{self.global_rank}.pt")


def states_of_two_ranks(folder, acceleration):
    torch.manual_seed(0)
    normed = Normed("generator", lambda self, batch: self.norm(batch.fakes).square().mean())
    normed.norm = nn.BatchNorm2d(1)
    module = Saving(*networks(), Hinge(), {"normed": normed, "r1": R1(gamma=1, interval=2)})
    module.folder, module.acceleration, module.micro_batch = folder, acceleration, 4
    with fixed_shapes():
        fit(module, 5, batch=8, devices=2, strategy=GANStrategy(start_method="fork"), default_root_dir=folder)
    return [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]


def test_ranks_replay_their_phases_and_stay_equal_in_every_buffer(tmp_path):
    (eager, _), (other, _) = states_of_two_ranks(tmp_path, Acceleration())
    assert eager["regularizers.normed.norm.running_mean"] != 0
    torch.testing.assert_close(other, eager, rtol=0, atol=0)
    for state, graphs in states_of_two_ranks(tmp_path, Taped(cuda_graphs=True)):
        assert graphs == ["generator", "discriminator", "r1"]
        torch.testing.assert_close(state, eager, rtol=0, atol=0)


class Waits(TorchFunctionMode, Checkpoint):
    """Notes, by step, all that would keep a host from running ahead of its GPU. It is the last callback."""

    READS = ("item", "tolist", "cpu", "__bool__", "__float__", "__int__", "__index__")
    BLOCKING = ("broadcast", "barrier", "all_gather_object", "broadcast_object_list", "new_group")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in self.READS:
            self.note(function.__name__)
        return function(*args, **kwargs or {})

    def note(self, what):
        self.seen.append((self.step, what))

    def on_fit_start(self, trainer, module):
        """The patches end with this rank's process."""
        self.seen, self.step = [], 1
        for name in self.BLOCKING:
            original = getattr(dist, name)
            setattr(dist, name, lambda *a, f=original, **k: self.note(f.__name__) or f(*a, **k))
        self.original_all_reduce, dist.all_reduce = dist.all_reduce, self.all_reduce

    def all_reduce(self, tensor, *arguments, **options):
        exchange, cast_at = self.original_all_reduce(tensor, *arguments, **options), self.step
        if tensor.is_floating_point():  # an average, for which only a GPU's stream would wait
            return exchange
        if exchange is None:
            return self.note("a blocking vote")

        def wait():
            if self.step < cast_at + 2:
                self.note("a recent vote")
            exchange.wait()

        return SimpleNamespace(wait=wait)

    def on_train_start(self, trainer, module):
        self.__enter__()

    def on_train_batch_end(self, trainer, module, *_):
        if self.step == 6 and trainer.global_rank == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        self.step += 1

    def on_train_end(self, trainer, module):
        self.__exit__(None, None, None)
        torch.save(self.seen, f"{trainer.default_root_dir}/waits-{trainer.global_rank}.pt")


def fit_two_ranks(folder, callbacks):
    module = GANModule(*networks(), Hinge(), {"r1": R1(gamma=1, interval=2)})
    options = {"default_root_dir": folder, "enable_checkpointing": True, "enable_progress_bar": True}
    fit(
        module,
        50,
        torch.rand(400, 1, 8, 8),
        devices=2,
        strategy=GANStrategy(start_method="fork"),
        callbacks=callbacks,
        **options,
    )


def test_an_ordinary_step_waits_for_nothing_and_a_signal_to_one_rank_saves_both(tmp_path):
    periodic = [Stats(), Samples(every_kimg=1), Health(every_kimg=1), Progress(), Checkpoints()]
    fit_two_ranks(tmp_path, [Stop(), *periodic, Waits()])
    for rank in (0, 1):
        seen = torch.load(tmp_path / f"waits-{rank}.pt")
        assert [(step, what) for step, what in seen if 1 < step < 9] == []
        assert (9, "barrier") in seen  # so waits are noticed where there are some
        assert "new_group" not in {what for _, what in seen}  # nodes that NCCL joins may have no Gloo
    (path,) = tmp_path.glob("checkpoints/*")
    header = read_checkpoint(path)[HEADER]
    assert (header["clock"]["steps"], len(header["random"])) == (9, 2)


class FailingOnEveryRank(ModelCheckpoint):
    def on_train_batch_end(self, trainer, *arguments):
        with pytest.raises(OSError, match="could not be written"):
            super().on_train_batch_end(trainer, *arguments)
        (self.folder / f"raised-{trainer.global_rank}").touch()
        trainer.should_stop = True


def test_a_failed_write_is_raised_on_both_ranks(tmp_path):
    (tmp_path / "taken").touch()
    saving = FailingOnEveryRank(tmp_path / "taken" / "top", every_n_train_steps=1)
    saving.folder = tmp_path
    fit_two_ranks(tmp_path, [saving, Checkpoints()])
    assert sorted(path.name for path in tmp_path.glob("raised-*")) == ["raised-0", "raised-1"]


def test_lightning_still_has_each_private_attribute_that_is_set():
    trainer, monitors = Trainer(logger=False), [EarlyStopping("loss"), ModelCheckpoint(monitor="loss")]
    changed = [trainer.fit_loop.epoch_loop, *monitors]
    before = [set(dir(each)) for each in changed]
    set_private_attributes(trainer, monitors)
    assert [set(dir(each)) for each in changed] == before


class FailsOnTheSecondRank(Taped):
    def recorder(self, device):
        class Failing(TapeRecorder):
            def record(self, function):
                raise RuntimeError("this card cannot capture")

        return Failing if dist.get_rank() == 1 else TapeRecorder


def test_the_first_rank_reports_a_fallback_on_another(tmp_path, capfd):
    module = GANModule(*networks(), Hinge())
    module.acceleration = FailsOnTheSecondRank()
    strategy = GANStrategy(start_method="fork")
    fit(module, 2, devices=2, strategy=strategy, default_root_dir=tmp_path, log_every_n_steps=1)
    (line,) = [line for line in capfd.readouterr().err.splitlines() if line.startswith("Rank 1:")]
    assert "without trainer.cuda_graphs" in line
