from copy import deepcopy

import pytest
import torch

from formats.assembling import small_generator
from latent.subjects import KINDS, make_model
from sgan_lightning.errors import UserError
from sgan_lightning.latent import blend
from sgan_lightning.latent.blending import _rows_of_tensors
from sgan_lightning.models import Model, export, load
from sgan_lightning.models.exporting import credits_of, licences_of


def child_of(model):
    generator = deepcopy(model.generator)
    for weight in generator.parameters():
        weight += 0.1 * torch.randn_like(weight)
    return Model(generator)


@pytest.mark.parametrize("kind", KINDS[:5])
def test_all_the_layers_give_the_other_model_and_none_of_the_way_the_first(kind):
    other = child_of(base := make_model(kind))
    assert blend(base, other, "all").generate([1]).equal(other.generate([1]))
    assert blend(base, other, "all", 0).generate([1]).equal(base.generate([1]))


@pytest.mark.parametrize("kind", KINDS[:5])
def test_the_three_groups_share_out_the_whole_synthesis(kind):
    other = child_of(blended := make_model(kind))
    ws = torch.randn(1, other.generator.num_ws, 8)
    for layers in ("coarse", "middle", "fine"):
        assert not blended.synthesize(ws).equal(other.synthesize(ws))
        blended = blend(blended, other, layers)
    assert blended.synthesize(ws).equal(other.synthesize(ws))


def test_a_blend_keeps_the_terms_of_both_models():
    other = child_of(base := make_model())
    base.about = {"licence": "Ours.", "origin": {"licence": "Shared."}}
    other.about = {"licence": "Theirs.", "origin": {"licence": "Shared.", "credits": "demo"}}
    about = blend(blend(base, other, "fine"), other, "middle").about
    assert licences_of(about) == ["Ours. Theirs.", "Shared."] and credits_of(about)


def test_a_tensor_goes_with_the_row_that_styles_its_layer():
    rows = _rows_of_tensors(make_model())
    names = "b4.const", "b4.conv1.weight", "b4.torgb.bias", "b8.conv0.noise_const", "b16.torgb.affine.weight"
    assert [rows[f"synthesis.{name}"] for name in names] == [0, 0, 1, 1, 5]
    assert not any(name.startswith("mapping") for name in rows)


def test_the_file_is_a_model_part_of_the_way_there(tmp_path, capsys):
    other = child_of(base := make_model())
    blend(base, other, "fine", 0.25, out=tmp_path / "blend.safetensors")
    a, b, mixed = (
        each.generator.state_dict() for each in (base, other, load(tmp_path / "blend.safetensors"))
    )
    fine, coarse = "synthesis.b16.conv1.weight", "synthesis.b4.conv1.weight"
    torch.testing.assert_close(mixed[fine], 0.75 * a[fine] + 0.25 * b[fine])
    assert mixed[coarse].equal(a[coarse]) and "separate runs" not in capsys.readouterr().err
    blend(base, make_model(), "fine")
    assert "separate runs" in capsys.readouterr().err


def test_a_child_may_have_other_classes():
    assert blend(make_model("conditional"), make_model(), "all").spec.num_classes == 3


def test_unrelated_shapes_and_lost_sources_are_refused(tmp_path):
    base = make_model()
    for other, cause in (
        (make_model("stylegan3"), "StyleGAN3Generator"),
        (Model(small_generator()), "8×8 px"),
    ):
        with pytest.raises(UserError, match=f"cannot be blended.*{cause}"):
            blend(base, other, "fine")
    path = export(base, "safetensors", tmp_path / "base.safetensors")
    with pytest.raises(UserError, match="also an input"):
        blend(path, base, "fine", out=path, overwrite=True)
    with pytest.raises(UserError, match="from 0"):
        blend(base, base, "fine", float("nan"))
