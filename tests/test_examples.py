"""The code that users copy runs as it is written, only shorter."""

import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from sgan_lightning import testing
from sgan_lightning.interfaces import ImageSpec
from small import fit

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_in_jupyter_and_show_pictures(path, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    text = re.sub(r"KIMG = \d+", "KIMG = 0.016", path.read_text(encoding="utf-8"))
    np.save(tmp_path / "few.npy", np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8))
    text = text.replace(r"PHOTOS = \"sample\"", "PHOTOS = 'few.npy'").replace("SIDE = 256", "SIDE = 32")
    text = text.replace("SAMPLES = 600", "SAMPLES = 16")
    notebook = nbformat.reads(text, 4)
    NotebookClient(notebook, startup_timeout=300).execute(cwd=tmp_path)
    results = [
        output for cell in notebook.cells for output in cell.get("outputs", []) if "execution_count" in output
    ]
    pictures = [result for result in results if {"image/png", "image/gif"} & set(result.data)]
    assert len(pictures) >= 2
    assert all(result in pictures or result.data["text/plain"].startswith("[") for result in results)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_are_saved_with_small_pictures(path):
    assert path.read_text(encoding="utf-8").count("image/jpeg") >= 2
    assert path.stat().st_size < 200_000


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_manuals_own_trainer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "configuration.md").read_text(encoding="utf-8")
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "Trainer" in block)
    names = {}
    exec(code.replace("max_steps=20", "max_steps=2"), names)
    assert names["module"].clock.images == 16


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_example_plugins_meet_their_contracts_and_train_together():
    page, names = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(block.replace("from sgan_seeking", "# "), names)
    names["test_networks"]()
    testing.check_settings(names["Patient"])
    spec = ImageSpec(1, 8, 8)
    parts = {
        "generator": names["DenseGenerator"](spec),
        "discriminator": names["DenseDiscriminator"](spec),
        "loss": names["LeastSquares"](),
        "regularizer": names["ModeSeeking"](),
        "augmentation": names["InstanceNoise"](),
        "optimizer": names["NAdam"](),
    }
    for kind, part in parts.items():
        testing.check_settings(type(part))
        getattr(testing, f"check_{kind}")(part)
    generator, discriminator, loss, seeking, noise, optimizer = parts.values()
    module = names["GANModule"](generator, discriminator, loss, {"seeking": seeking}, {"noise": noise})
    module.players["generator"].optimizer = optimizer
    assert fit(module, 2, callbacks=[names["WeightNorm"](every=2)]).callback_metrics["weight_norm"] > 0
