import io
import pickle
import pickletools
import sys
import zipfile
from collections import OrderedDict

import dill
import numpy as np
import pytest
import torch

from formats.assembling import pickled_stylegan2, small_generator, write_pickle
from sgan_lightning.errors import UserError
from sgan_lightning.models import load, pickles
from sgan_lightning.models.pickles import Global, Instance, PickledModule, machine, read_pickle


class Touch:
    """Loading it in the usual way creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_data_comes_back_as_it_was(tmp_path, protocol):
    plain = {"list": [1, -(2**70), 2.5, None, True], "tuple": ("é", b"\xff\0", ()), 3: OrderedDict(a=1)}
    base = np.arange(12).reshape(3, 4)
    arrays = [base.astype("f4"), np.asfortranarray(base), base.astype(">f8"), base > 3, base[:0]]
    tensors = [torch.randn(4, 6)[1:, ::2].T, torch.nn.Parameter(torch.randn(2)), torch.ones(2).bfloat16()]
    (path := tmp_path / "a.pkl").write_bytes(
        pickle.dumps((plain, arrays, tensors, np.float32(0.5)), protocol)
    )
    read_plain, read_arrays, read_tensors, scalar = read_pickle(path)
    assert read_plain == plain and scalar == 0.5
    assert [each.tolist() for each in read_arrays] == [each.tolist() for each in arrays]
    torch.testing.assert_close(read_tensors, [each.detach() for each in tensors], rtol=0, atol=0)


def test_dills_spellings_of_numpy_are_read(tmp_path):
    module = Instance("dill._dill._import_module", ("numpy.core._multiarray_umath",))
    parts = Instance("dill._dill._get_attr", (module, "scalar")), (np.dtype("f8"), np.float64(2.5).tobytes())
    path = write_pickle(tmp_path / "a.pkl", parts, protocol=3)
    last_tuple = [at for opcode, _, at in pickletools.genops(path.read_bytes()) if opcode.name == "TUPLE2"][
        -1
    ]
    path.write_bytes(path.read_bytes()[:last_tuple] + pickle.REDUCE + pickle.STOP)
    assert read_pickle(path) == 2.5
    path.write_bytes(dill.dumps([np.float64(2.5), np.arange(3), torch.ones(2), lambda x: x]))
    number, array, tensor, function = read_pickle(path)
    assert (number, array.tolist(), tensor.tolist(), type(function)) == (2.5, [0, 1, 2], [1, 1], Instance)


def test_a_plain_module_gives_its_state_dict_and_attributes(tmp_path):
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1, stride=2), torch.nn.BatchNorm2d(3))
    network.precision = torch.bfloat16
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(network))
    module = PickledModule.of(read_pickle(path))
    torch.testing.assert_close(module.state_dict(), dict(network.state_dict()))
    assert (module["0.stride"], module["precision"]) == ((2, 2), Global("torch.bfloat16"))


@pytest.mark.parametrize("place", ["pickle", "zip", "stream", "storage", "checkpoint"])
def test_nothing_that_a_file_names_is_called(tmp_path, place):
    touch = Touch(tmp_path / "touched")
    path = tmp_path / ("model.ckpt" if place == "checkpoint" else "model.pkl")
    if place == "pickle":
        write_pickle(path, {"G_ema": touch})
    elif place == "storage":
        torch.save(touch, nested := io.BytesIO(), _use_new_zipfile_serialization=False)
        write_pickle(path, {"G_ema": Instance("torch.storage._load_from_bytes", (nested.getvalue(),))})
    else:
        torch.save({"g_ema": touch}, path, _use_new_zipfile_serialization=place != "stream")
    with pytest.raises(UserError):
        load(path)
    assert not touch.path.exists()


def test_a_model_opens_with_nothing_beside_it_imported(tmp_path, monkeypatch):
    (tmp_path / "its_helpers.py").write_text("class Hook: pass")
    monkeypatch.syspath_prepend(tmp_path)
    content = {"G_ema": pickled_stylegan2(small_generator()), "hook": Instance("its_helpers.Hook", state={})}
    assert load(write_pickle(tmp_path / "model.pkl", content)).spec.height == 8
    assert "its_helpers" not in sys.modules


def test_the_formats_share_one_reading_and_the_next_load_reads_afresh(tmp_path, monkeypatch):
    readings = []
    monkeypatch.setattr(pickles, "_parse", lambda path: readings.append(path) or {})
    path = write_pickle(tmp_path / "model.pkl", {})
    for expected in (1, 2):
        with pytest.raises(UserError, match="none of the installed model formats"):
            load(path)
        assert len(readings) == expected


def test_an_array_of_objects_is_refused(tmp_path):
    with pytest.raises(UserError, match="array of objects"):
        read_pickle(write_pickle(tmp_path / "a.pkl", np.array([{}], object)))


def test_a_tensor_cannot_claim_more_than_is_stored(tmp_path):
    with pytest.raises(UserError, match="claims 1,000,000,000,000 values"):
        read_pickle(write_pickle(tmp_path / "a.pkl", torch.zeros(1).expand(10**6, 10**6)))
    torch.save(torch.zeros(100_000), path := tmp_path / "a.pt", _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(UserError, match="more bytes than it holds"):
        read_pickle(path)


@pytest.mark.parametrize("name", ["model.pt", "model.ckpt"])
def test_a_zip_that_swells_is_not_unpacked(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model/data.pkl", bytes(2**20))
    with pytest.raises(UserError, match="would unpack"):
        load(tmp_path / name)


def test_endless_instructions_are_cut_off(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "MAX_OPCODES", 100)
    with pytest.raises(UserError, match="more than 100 parts"):
        read_pickle(write_pickle(tmp_path / "a.pkl", list(range(200))))


def test_a_module_that_contains_itself_is_refused():
    looped = Instance("Network", state={"_parameters": {}, "_buffers": {}})
    looped.state["_modules"] = {"a": looped, "b": looped}
    with pytest.raises(ValueError, match="absurdly many layers"):
        PickledModule.of(looped).state_dict()
