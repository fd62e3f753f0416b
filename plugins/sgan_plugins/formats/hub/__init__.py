"""A folder that is ready to upload as a Hugging Face model."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from sgan_lightning.errors import UserError
from sgan_lightning.files import replacing, write_text
from sgan_lightning.interfaces import Format, Snapshot
from sgan_lightning.models import Model, write_grid
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.native import SafetensorsFormat, header_of
from sgan_lightning.models.reading import RUN_MODEL
from sgan_plugins.formats.hub.card import model_card

GRID_SIDE = 2048


class HubFormat(Format):
    """A Hugging Face model folder: weights, config, samples and a model card. Nothing is uploaded."""

    def write(self, snapshot: Snapshot, path: Path) -> None:
        if path.is_file():
            raise UserError(f"{path} is a file, and a Hugging Face model is a folder. Choose another place.")
        model = Model.from_snapshot(snapshot)
        with damage_reported("The model's record of its training"):
            card = model_card(snapshot, model.fingerprint)
        texts = {"README.md": card, "config.json": json.dumps(header_of(snapshot), indent=2) + "\n"}
        with TemporaryDirectory() as scratch:  # so that a failure leaves an earlier export whole
            write_grid(model, scratch, range(min(max(GRID_SIDE // model.spec.resolution, 1), 8) ** 2))
            SafetensorsFormat().write(snapshot, path / RUN_MODEL)
            with replacing(path / "grid.png") as grid:
                shutil.copyfile(Path(scratch, "grid.png"), grid)
        for name, text in texts.items():
            write_text(path / name, text)
