"""Path settings, derived settings, and the sections that hold optimisers."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pytest
import torch
from pydantic import BaseModel

from sgan_lightning import registry
from sgan_lightning.config.compose import compose, merge, overrides
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.paths import public_name
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Derived, ImageSpec, LocalPath, Schedule
from sgan_lightning.runs.launch import preview
from sgan_lightning.training.defaults import derive_defaults
from sgan_plugins.regularizers.r1 import R1
from sgan_plugins.variants.stylegan3 import StyleGAN3

SPEC = ImageSpec(3, 32, 32)


@dataclass(frozen=True)
class Teacher:
    file: Path


class Critic(BaseModel):
    file: LocalPath


class Guided:
    def __init__(
        self,
        *,
        mask: Path | None = None,
        table: LocalPath | None = None,
        teachers: dict[str, Teacher] | None = None,
        critics: tuple[Critic, ...] = (),
        weights: str = "equal",
        every: Annotated[int, Derived(lambda spec, batch, images: images // batch)] = 7,
        until: Annotated[float, Derived(lambda spec, batch, kimg: kimg / 2)] = 1,
        width: Annotated[int, Derived(lambda spec, images, factor=3: factor * images)] = 1,
    ): ...


class Variant:
    default_kimg = Derived(lambda spec, batch, images: images / 10)


class SizedForTheDevice:
    default_kimg = Derived(lambda spec, batch, device: batch * (10 if device.type == "cuda" else 1))
    default_batch = Derived(
        lambda spec, batch, images, device: images // (10 if device.type == "cuda" else 50)
    )


@pytest.fixture(autouse=True)
def plugins(monkeypatch, tmp_path):
    load, own = registry.load, {"guided": Guided, "brief": Variant, "sized": SizedForTheDevice}
    monkeypatch.setattr(registry, "load", lambda group, name: own.get(name) or load(group, name))
    monkeypatch.chdir(tmp_path)
    Path("private").mkdir()
    for name, content in {"a.pt": "one", "copy.pt": "one", "b.pt": "two"}.items():
        Path("private", name).write_text(content)


def guided(**settings):
    return preview({"regularizers": {"guided": settings}})


PATH_SETTINGS = pytest.mark.parametrize(
    "holding",
    [
        lambda path: {"mask": path},
        lambda path: {"table": path},
        lambda path: {"teachers": {"first": {"file": path}}},
        lambda path: {"critics": [{"file": path}]},
    ],
    ids=["Path", "LocalPath", "dataclass", "model"],
)


@PATH_SETTINGS
def test_a_path_is_made_absolute_and_cut_when_shared(holding, tmp_path):
    experiment = guided(**holding("private/a.pt"))
    assert experiment.with_absolute_paths() == guided(**holding(str(tmp_path.resolve() / "private" / "a.pt")))
    assert (
        experiment.shareable()
        == experiment.with_absolute_paths().shareable()
        == guided(**holding("a.pt")).config
    )


@PATH_SETTINGS
def test_a_path_is_identified_by_its_content(holding):
    first = guided(**holding("private/a.pt")).with_absolute_paths()
    digests, shared = json.loads(json.dumps(first.digests())), Experiment.recorded(first.shareable())
    first = Experiment.recorded(first.config)
    assert first.changes_from(shared, digests) == []
    assert guided(**holding("private/copy.pt")).continuing(first).changes_from(shared, digests) == []
    (change,) = guided(**holding("private/b.pt")).continuing(first).changes_from(shared, digests)
    assert "content differs" in change
    Path("private/a.pt").write_text("swapped")
    assert first.changes_from(shared, digests) == [change]


def test_a_settings_name_means_nothing():
    experiment = guided(weights="private")
    assert experiment.with_absolute_paths().config == experiment.config
    assert experiment.changes_from(guided(), {}) == ["regularizers.guided.weights: equal there, private here"]


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("/home/me/a.pt", "a.pt"),
        ("~/me/a.pt", "a.pt"),
        ("C:\\Users\\me\\a.pt", "a.pt"),
        ("https://me:secret@example.org/a.pt?token=1", "https://example.org/a.pt"),
        ("hf://owner/repo/a.pt", "hf://owner/repo/a.pt"),
        ("owner/set", "owner/set"),
    ],
)
def test_nothing_private_is_shared_even_from_plain_text(text, public):
    assert (
        public_name(text) == guided(weights=text).shareable()["regularizers"]["guided"]["weights"] == public
    )


def test_rules_may_follow_the_number_of_images_and_the_length():
    experiment = preview({"regularizers": {"guided": {}}}, "variant=brief", "train.batch=8")
    waiting, derived = experiment.derive(SPEC).config, experiment.derive(SPEC, 400).config
    assert (waiting["train"]["kimg"], derived["train"]["kimg"]) == ("auto", 40)
    for config, expected in ((waiting, ["auto", "auto", 24]), (derived, [50, 20, 24])):
        assert [config["regularizers"]["guided"][key] for key in ("every", "until", "width")] == expected
    assert preview().derive(SPEC).train.kimg == 5000


@pytest.mark.parametrize(
    ("accelerator", "batch", "kimg"), [("cpu", 8, 8), ("cuda", 40, 400), ("gpu", 40, 400)]
)
def test_a_variant_sizes_the_run_for_the_device_even_on_another_machine(accelerator, batch, kimg):
    experiment = preview(
        {"regularizers": {"guided": {}}}, "variant=sized", f"trainer.accelerator={accelerator}"
    )
    assert experiment.derive(SPEC) == experiment
    derived = experiment.derive(SPEC, 400)
    assert (derived.train.batch, derived.train.kimg) == (batch, kimg)
    longer = experiment.updated("train", kimg=1000).updated("trainer", accelerator="mps")
    resumed = longer.continuing(Experiment.recorded(derived.config)).derive(SPEC, 400)
    assert (resumed.train.batch, resumed.train.kimg) == (batch, 1000)
    assert resumed.config["regularizers"]["guided"]["until"] == kimg / 2


def test_a_variants_batch_is_a_number_a_schedule_or_a_rule_of_the_length(monkeypatch):
    rising = Schedule(by="kimg", values={0: 4, 20: 16}, shape="step")
    follows = Derived(
        lambda spec, batch, kimg: Schedule(by="kimg", values={0: 4, kimg / 2: 16}, shape="step")
    )
    for default, expected in ((6, 6), (rising, rising), (follows, rising)):
        monkeypatch.setattr(Variant, "default_batch", default, raising=False)
        assert preview("variant=brief").derive(SPEC, 400).train.batch == expected
        assert preview("variant=brief", "train.batch=2").derive(SPEC, 400).train.batch == 2


def test_a_setting_added_since_a_run_began_keeps_its_plain_default():
    config = guided().derive(SPEC, 400).config
    del config["regularizers"]["guided"]["every"], config["optimizers"]
    earlier = Experiment.recorded(config)
    resumed = guided().continuing(earlier).derive(SPEC, 400)
    assert resumed.config["regularizers"]["guided"]["every"] == 7
    assert resumed.changes_from(earlier, {}) == []


def test_a_python_object_travels_with_the_config_and_stays_out_of_files():
    array = np.zeros((4, 8, 8), np.uint8)
    experiment = Experiment.validate(compose(["fast", {"data": {"source": array}}, "data.mirror=true"]))
    assert experiment.derive(SPEC).with_absolute_paths().data.source.value is array
    assert "source: '<Python: ndarray>'" in experiment.to_yaml()
    assert type(experiment.shareable()["data"]["source"]) is str
    again = merge(experiment.shareable(), overrides([{"data": {"source": array}}]))
    assert Experiment.validate(again).data.source.value is array
    with pytest.raises(UserError, match="only numbers, text"):
        preview({"train": {"kimg": object()}})


def test_a_variants_rule_reaches_parts_that_were_built_in_python():
    parts = R1(), R1(gamma=10)
    derive_defaults(StyleGAN3, parts, ImageSpec(3, 256, 256), 32, torch.device("cpu"))
    assert [part.gamma for part in parts] == pytest.approx([2.048, 10])
