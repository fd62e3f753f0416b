"""Lightning's monitoring callbacks, run when their value is new.

They run at the end of each epoch, where a value that follows the clock of images may be stale or missing,
and an endless stream has no such end. So whoever publishes the value runs them instead, as a validation does.
"""

from collections.abc import Callable, Container
from copy import deepcopy

from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from sgan_lightning.callbacks.periodic import callbacks_of


class Monitors:
    """Takes over the Trainer's callbacks that monitor a `wanted` name. Make it in `setup`."""

    def __init__(self, trainer: Trainer, wanted: Callable[[str], bool]) -> None:
        self.callbacks = [
            callback
            for callback in callbacks_of(trainer)
            if isinstance(callback, EarlyStopping | ModelCheckpoint)
            and callback.monitor is not None
            and wanted(callback.monitor)
        ]
        self._fresh = [deepcopy(callback.state_dict()) for callback in self.callbacks]
        for callback in self.callbacks:
            # Lightning takes these only as arguments, and the user has constructed the callback already.
            if isinstance(callback, EarlyStopping):
                callback._check_on_train_epoch_end = False
            else:
                callback._save_on_train_epoch_end = False

    def run(self, trainer: Trainer, names: Container[str]) -> None:
        # Stopping goes first, so that a checkpoint holds its count.
        for callback in sorted(self.callbacks, key=lambda each: isinstance(each, ModelCheckpoint)):
            if callback.monitor in names:
                callback.on_validation_end(trainer, trainer.lightning_module)

    def forget(self, name: str) -> None:
        """The values of `name` so far do not compare with those to come."""
        for callback, fresh in zip(self.callbacks, self._fresh, strict=True):
            if callback.monitor == name:
                place = {key: value for key, value in callback.state_dict().items() if key == "dirpath"}
                callback.load_state_dict(deepcopy(fresh) | place)
