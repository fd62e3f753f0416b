"""Lightning's common loggers, writing into the run folder."""

from importlib.util import find_spec
from pathlib import Path

from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

from sgan_lightning.errors import UserError


class TensorBoard(TensorBoardLogger):
    """Writes curves and grids to the run folder's tensorboard/."""

    def __init__(self, folder: Path) -> None:
        if find_spec("tensorboard") is None:
            raise UserError("TensorBoard needs an extra. In your clone, run: pip install '.[tensorboard]'")
        super().__init__(folder, name="tensorboard", version="", default_hp_metric=False)


class CSV(CSVLogger):
    """Writes every number to the run folder's csv/version_N/metrics.csv, with a file for each start."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, name="csv")
