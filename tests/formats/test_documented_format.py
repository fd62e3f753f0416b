import re
from pathlib import Path

from formats.assembling import small_generator
from sgan_lightning.interfaces import Snapshot
from sgan_lightning.models import save
from sgan_lightning.testing import check_format


def test_the_manuals_example_keeps_the_contract(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "models-and-formats.md").read_text(encoding="utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names := {})
    generator, example = small_generator(("cat", "dog")), tmp_path / "model.npz"
    names["NpzFormat"]().write(Snapshot(generator.spec, save(generator)), example)
    check_format(names["NpzFormat"](), example)
