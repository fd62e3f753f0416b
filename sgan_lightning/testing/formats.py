"""The contract of model formats."""

import json
import pickle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import torch

from sgan_lightning.interfaces import Discriminator, Format, Generator, Snapshot
from sgan_lightning.models import restore
from sgan_lightning.testing.networks import check_discriminator, check_generator

FOREIGN = {"notes.txt": b"Not a model.\n", "other.pkl": pickle.dumps({"other": [1, 2, 3]})}


def check_format(format: Format, example: Path | None = None) -> None:
    """Check that it ignores other kinds of file, reads the small file `example`, and writes it back."""
    assert isinstance(format, Format), "A format must be a child of `Format`."
    with TemporaryDirectory() as folder:
        for name, content in FOREIGN.items():
            Path(folder, name).write_bytes(content)
            try:
                claimed = format.read(Path(folder, name)) is not None
            except Exception as error:
                raise AssertionError(f"`read` must give None for a foreign file, not {error!r}.") from error
            assert not claimed, "`read` must give None for a foreign file: every format is asked in turn."
        if example is None:
            return
        snapshot = format.read(example)
        assert isinstance(snapshot, Snapshot), f"`read` must give a `Snapshot` of {example.name}."
        _check_snapshot(snapshot)
        if type(format).write is not Format.write:
            format.write(snapshot, Path(folder, example.name))
            copy = format.read(Path(folder, example.name))
            assert copy is not None and copy.spec == snapshot.spec, "It must read what it writes."
            torch.testing.assert_close(
                copy.generator.state, snapshot.generator.state, msg="Writing changed the weights."
            )


def _check_snapshot(snapshot: Snapshot) -> None:
    try:
        json.dumps(snapshot.about)
    except TypeError as error:
        raise AssertionError(f"A snapshot's `about` must be JSON: {error}") from error
    for saved in filter(None, (snapshot.generator, snapshot.training_generator)):
        check_generator(cast(Generator, restore("generators", saved, snapshot.spec)))
    if critic := snapshot.discriminator:
        check_discriminator(cast(Discriminator, restore("discriminators", critic, snapshot.spec)))
