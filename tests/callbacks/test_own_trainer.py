"""The callbacks in a user's own Trainer, with Lightning's own beside them."""

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from evaluation.toys import Quarters
from sgan_lightning.callbacks import Checkpoints, Health, Progress, Samples, Scores, Stats, Stop
from sgan_lightning.callbacks.samples import sample_grid
from sgan_lightning.data.module import ImageDataModule
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Metric, Score
from sgan_lightning.models import Model, load
from sgan_plugins.losses import NonSaturating
from sgan_plugins.variants.stylegan2 import StyleGAN2
from small import networks

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")


class Scripted(Metric):
    samples, extractor, higher_is_better, names = 2, Quarters(), False, ("gap",)

    def __init__(self, *values):
        self.values = list(values)

    def measure(self, trial):
        assert len(trial.real_features()) == 8
        return {"gap": Score(self.values.pop(0), False)}


def module():
    return StyleGAN2(*networks(), NonSaturating())


def data(kind):
    if kind == "loader":
        return DataLoader(TensorDataset(torch.rand(8, 1, 8, 8) * 2 - 1), batch_size=4)
    return ImageDataModule("sample", batch=4, resolution=8, max_images=8, endless=kind == "endless")


def fit(folder, callbacks, kind="epochs", checkpoint=None, **settings):
    settings = {"max_epochs": -1, "enable_model_summary": False, "logger": False} | settings
    trainer = Trainer(accelerator="cpu", default_root_dir=folder, callbacks=callbacks, **settings)
    trainer.fit(gan := module(), data(kind), ckpt_path=checkpoint)
    return gan


@pytest.mark.parametrize(
    ("kind", "every_kimg", "interval"),
    [
        ("epochs", None, 8),
        ("loader", None, 8),
        ("epochs", 0.012, 12),
        ("epochs", 0.004, 4),
        ("endless", 0.008, 8),
    ],
)
def test_stock_monitors_see_each_score_once(tmp_path, kind, every_kimg, interval):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    best, logger = ModelCheckpoint(monitor="gap"), TensorBoardLogger(tmp_path)
    scores = Scores(Scripted(3, 1, 2, 2, 2), every_kimg=every_kimg)
    gan = fit(tmp_path, [EarlyStopping("gap"), best, scores, Samples()], kind, logger=logger)
    assert gan.clock.images == 5 * interval
    assert StyleGAN2.load_from_checkpoint(best.best_model_path).clock.images == 2 * interval
    board = events.EventAccumulator(logger.log_dir).Reload()
    assert [event.value for event in board.Scalars("gap")] == [3, 1, 2, 2, 2]
    assert board.Images("samples")[-1].width == 64


def test_the_last_step_is_scored_and_can_be_the_best(tmp_path):
    best = ModelCheckpoint(monitor="gap")
    fit(tmp_path, [Scores(Scripted(1)), best], "endless", max_steps=3)
    assert load(best.best_model_path).about["kimg"] == 0.012


def test_a_monitor_that_would_keep_the_worst_is_refused(tmp_path):
    with pytest.raises(UserError, match="mode=max"):
        fit(tmp_path, [Scores("precision_recall"), ModelCheckpoint(monitor="recall")])


def test_all_that_a_run_does_needs_no_run_folder(tmp_path, capsys):
    def callbacks(kimg):
        scores = Scores(Scripted(1, 1))
        return [Stop(kimg=kimg), Stats(), scores, Samples(), Health(), Progress(), Checkpoints()]

    fit(tmp_path, callbacks(0.008), "endless")
    assert "images/s" in capsys.readouterr().err
    with pytest.raises(UserError, match="later checkpoints"):
        fit(tmp_path, callbacks(0.016), "endless")
    fit(tmp_path, callbacks(0.016), "endless", tmp_path / "checkpoints" / "kimg-000000.008.ckpt")
    assert load(tmp_path / "model.safetensors").about["scores"]["gap"]["kimg"] == 0.016
    assert Image.open(tmp_path / "samples" / "kimg-000000.016.png").size == (64, 64)


def test_each_class_has_a_labelled_row():
    model = Model(networks(size=16, classes=tuple(f"kind {index}" for index in range(17)))[0].eval())
    sheet = sample_grid(model)
    margin = sheet.width - 8 * 16
    assert sheet.height == 17 * 16
    for row in (0, 16):
        expected = model.grid(range(8 * row, 8 * row + 8), 8, label=row)
        assert sheet.crop((margin, 16 * row, sheet.width, 16 * row + 16)).tobytes() == expected.tobytes()
    assert len({sheet.crop((0, 16 * row, margin, 16 * row + 16)).tobytes() for row in range(17)}) == 17
