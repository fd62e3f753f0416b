"""Runs Lightning's `EarlyStopping` and `ModelCheckpoint` when the value that they monitor is new.

Lightning runs them all at the end of each epoch. But scores and losses each have their own interval of
images, and an endless stream has no epochs.
"""

from collections.abc import Callable, Container
from copy import deepcopy

from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from sgan_lightning.callbacks.base import find
from sgan_lightning.callbacks.stop import stop_of
from sgan_lightning.training.strategy import set_private_attributes


class Monitors:
    """Takes over the Trainer's callbacks that monitor a `wanted` name. Make it in `setup`."""

    def __init__(self, trainer: Trainer, wanted: Callable[[str], bool]) -> None:
        # Stopping goes first, so that a checkpoint holds its count.
        every: list[EarlyStopping | ModelCheckpoint] = [
            *find(trainer, EarlyStopping),
            *find(trainer, ModelCheckpoint),
        ]
        self.callbacks = [each for each in every if each.monitor and wanted(each.monitor)]
        self.fresh_states = [deepcopy(callback.state_dict()) for callback in self.callbacks]
        set_private_attributes(trainer, self.callbacks)

    def run(self, trainer: Trainer, names: Container[str], *, may_stop: bool = True) -> None:
        """Show the monitors the new values of `names`, as the end of a validation pass would."""
        for callback in self.callbacks:
            if callback.monitor in names and (may_stop or isinstance(callback, ModelCheckpoint)):
                was_stopping, trainer.should_stop = trainer.should_stop, False
                callback.on_validation_end(trainer, trainer.lightning_module)
                if trainer.should_stop:  # the run is finished, even if a signal came in the same step
                    stop_of(trainer).interrupted = False
                trainer.should_stop |= was_stopping

    def forget(self, name: str) -> None:
        """Start the monitors of `name` afresh, because its next values will not compare with its last."""
        for callback, fresh in zip(self.callbacks, self.fresh_states, strict=True):
            if callback.monitor == name:
                place = {key: value for key, value in callback.state_dict().items() if key == "dirpath"}
                callback.load_state_dict(deepcopy(fresh) | place)
