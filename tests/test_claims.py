"""Two commands with one --out."""

import pytest

from sgan_lightning.errors import UserError
from sgan_lightning.files import claiming, replacing


def test_a_claimed_file_is_refused_to_a_second_job_and_its_neighbour_is_not(tmp_path):
    with claiming([path := tmp_path / "a.mp4"], overwrite=False):
        with pytest.raises(UserError, match="Another command"), claiming([path], overwrite=True):
            pass
        with claiming([tmp_path / "b.mp4"], overwrite=False):
            path.write_text("first")
    assert list(tmp_path.iterdir()) == [path]


def test_a_job_that_fails_leaves_no_folder(tmp_path):
    with pytest.raises(KeyError), claiming([tmp_path / "new/deep/a.png"], overwrite=False):
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    path = tmp_path / "a.png"
    with pytest.raises(UserError, match="Another command"), replacing(path, overwrite=False) as scratch:
        scratch.write_text("second")
        path.write_text("first")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["first"]
