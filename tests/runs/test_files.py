import errno
import os

import pytest

from sgan_lightning.errors import UserError
from sgan_lightning.files import locked, refuse_existing, replacing


def test_a_failed_write_names_its_path_and_keeps_the_old_file(tmp_path):
    (path := tmp_path / "model.bin").write_text("old")
    with pytest.raises(OSError, match=r"model\.bin could not be written: No space"), replacing(path):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with pytest.raises(OSError, match=r"inner could not be written"), replacing(path / "inner"):
        pass
    with pytest.raises(FileNotFoundError, match="input"), replacing(path):
        (tmp_path / "input").read_text()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model.bin", "old")]


def test_nothing_is_replaced_unasked_and_an_input_never(tmp_path):
    (path := tmp_path / "a").touch()
    refuse_existing([path], overwrite=True)
    with pytest.raises(UserError, match="--overwrite"):
        refuse_existing([path], overwrite=False)
    with pytest.raises(UserError, match="also an input"):
        refuse_existing([path], overwrite=True, sources=[tmp_path / "." / "a"])


@pytest.mark.parametrize("service", [True, False])
def test_a_lock_excludes_with_or_without_a_lock_service(tmp_path, monkeypatch, service):
    def unavailable(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    if not service:
        monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unavailable)
    for _ in range(2):
        with (
            locked(tmp_path / "lock", "Taken."),
            pytest.raises(UserError, match="Taken"),
            locked(tmp_path / "lock", "Taken."),
        ):
            pass
