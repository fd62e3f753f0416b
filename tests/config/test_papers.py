import pytest
import torch

from sgan_lightning import train
from sgan_lightning.config import schema
from sgan_lightning.config.compose import compose
from sgan_lightning.config.experiment import Experiment
from sgan_lightning.config.layers import builtins
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.runs.launch import preview

PAPERS = [name for name in builtins() if name.startswith("paper/")]


@pytest.mark.parametrize("name", PAPERS)
def test_it_states_its_data_and_lifts_our_cap_on_ada(name):
    data = compose([name])["data"]
    assert data.keys() >= {"resolution", "channels", "mirror", "resize_filter", "expected_images"}
    assert "source" not in data
    ada = preview(name).config["augmentations"].get("ada")
    assert ada is None or ada["max_p"] is None or ada["target"] is None


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("stylegan2-ffhq", [30370060, 29012513]),
        ("stylegan2-ada-metfaces", [30370060, 29012513]),
        ("stylegan2-ada-ffhq-256", [24767458, 24001089]),
        ("stylegan2-ada-cifar10", [20215315, 23089664]),
    ],
)
def test_stylegan2_has_the_official_parameter_counts(name, counts):
    experiment = preview(f"paper/{name}")
    size = experiment.data.resolution
    spec = ImageSpec(3, size, size, tuple("0123456789") if experiment.data.conditional else ())
    with torch.device("meta"):
        networks = [
            schema.build(f"{role}s", *experiment.plugin(role), spec)
            for role in ("generator", "discriminator")
        ]
    assert [sum(p.numel() for p in network.parameters()) for network in networks] == counts


@pytest.mark.parametrize("name", ["paper/stylegan3-t-metfaces", "paper/stylegan3-r-metfaces"])
def test_a_fine_tuning_experiment_does_not_start_from_scratch_unasked(name, tmp_path):
    with pytest.raises(UserError, match=r"train\.init_from: .* must be given"):
        train(name, "data.source=./nowhere", out=tmp_path)
    assert (
        Experiment.validate(compose([name, "data.source=x", "train.init_from=null"])).train.init_from is None
    )
