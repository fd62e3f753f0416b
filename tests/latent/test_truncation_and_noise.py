from types import SimpleNamespace

import pytest
import torch
from PIL import Image

from latent.subjects import make_model
from sgan_lightning.errors import UserError
from sgan_lightning.models import Model, export, load, write_images
from sgan_lightning.models.layers import rows_of


@pytest.mark.parametrize(
    ("active", "total", "widths"),
    [
        (18, 18, [4, 4, 10]),
        (14, 14, [4, 4, 6]),
        (8, 8, [3, 3, 2]),
        (5, 5, [2, 1, 2]),
        (4, 8, [1, 1, 6]),
        (36, 36, [8, 8, 20]),
    ],
)
def test_the_three_groups_cover_the_layers(active, total, widths):
    generator = SimpleNamespace(active_ws=active, num_ws=total)
    groups = [rows_of(generator, name) for name in ("coarse", "middle", "fine")]
    assert [len(rows) for rows in groups] == widths
    assert [row for rows in groups for row in rows] == list(range(total))


def test_layers_as_people_type_them():
    generator = SimpleNamespace(active_ws=8, num_ws=8)
    assert rows_of(generator, "Fine, 0 - 1,6") == rows_of(generator, [7, 6, 1, 0]) == [0, 1, 6, 7]
    for wrong in ("8", "3-1", "course", "", -1):
        with pytest.raises(UserError, match=r"middle \(3-5\)"):
            rows_of(generator, wrong)


def test_negative_psi_mirrors_the_chosen_layers():
    model = make_model()
    z, labels = model.latents([1, 2]), model.labels([1, 2])
    plain, mirrored = model.styles(z, labels), model.styles(z, labels, -1, layers="1,4-5")
    torch.testing.assert_close(mirrored[:, [1, 4, 5]], 2 * model.w_centre(labels) - plain[:, [1, 4, 5]])
    assert torch.equal(mirrored[:, [0, 2, 3]], plain[:, [0, 2, 3]])
    assert torch.equal(model.generate([1], psi=0.5, layers="0-1"), model.generate([1], psi=0.5, cutoff=2))


def test_a_model_trained_here_keeps_its_class_at_psi_0(tmp_path):
    model = make_model("conditional")
    labels = model.labels(range(20_000), "dog")
    ws = model.generator.map(torch.randn(len(labels), 8), labels)
    assert ((model.w_centre(labels[:1]) - ws.mean(0)).abs() < 0.1 * ws.std(0)).all()
    cat, dog, _, other_cat = model.generate(range(4), psi=0).int()
    assert (cat - other_cat).abs().max() <= 1 < (cat - dog).abs().max()

    saved = model.generate(range(4), psi=0.5, centre="saved")
    assert torch.equal(Model(model.generator).generate(range(4), psi=0.5), saved)
    exported = load(export(model, "safetensors", tmp_path / "model.safetensors"), "cpu")
    assert torch.equal(exported.generate(range(4), psi=0.5), model.generate(range(4), psi=0.5))


@pytest.mark.slow
def test_onnx_truncates_towards_the_same_centres(tmp_path):
    assert export(make_model("conditional"), "onnx", tmp_path / "model.onnx").exists()  # which compares them


@pytest.mark.parametrize("change", [{"layers": "fine"}, {"centre": "saved"}, {"noise": "fine=none"}])
def test_the_record_tells_these_options_apart(change, tmp_path):
    model = make_model("conditional")
    write_images(model, tmp_path, [0], psi=0.5)
    assert Image.open(tmp_path / "seed0000.png").text["centre"] == "class"
    with pytest.raises(UserError, match=f"generated with {next(iter(change))}"):
        write_images(model, tmp_path, [0], psi=0.5, **change)


@pytest.mark.parametrize("kind", ["stylegan2", "growing"])
def test_noise_by_layer(kind):
    model = make_model(kind)
    generator, const = model.generator, model.generate([3, 4])
    for mode in ("const", "random", "none"):
        assert torch.equal(model.generate([3, 4], noise=f"all={mode}"), model.generate([3, 4], noise=mode))
    chosen = model.generate([3, 4], noise="none,1-2=random")
    assert torch.equal(model.generate([4], noise="none,1-2=random")[0], chosen[1])
    assert torch.equal(model.generate([3, 4]), const)

    for name, row in generator.noise_rows.items():
        generator.get_parameter(name.replace("const", "strength")).mul_(row in (1, 2))
    assert torch.equal(model.generate([3, 4], noise="random"), chosen)


@pytest.mark.parametrize("kind", ["stylegan2", "growing"])
def test_each_noise_buffer_belongs_to_the_row_that_styles_its_layer(kind):
    generator, seen = make_model(kind).generator, {}
    for name in generator.noise_rows:
        affine = generator.get_submodule(name.replace("noise_const", "affine"))
        affine.register_forward_pre_hook(lambda _, w, name=name: seen.update({name: w[0][0, 0].item()}))
    generator.synthesize(torch.arange(float(generator.num_ws))[None, :, None].expand(-1, -1, 8))
    assert seen == generator.noise_rows


@pytest.mark.parametrize(
    ("kind", "options", "cause"),
    [
        ("stylegan2", {"noise": "fine=of"}, "no noise mode"),
        ("stylegan2", {"layers": "fine", "cutoff": 2}, "Give one of them"),
        ("stylegan2", {"centre": "mean"}, "no centre"),
        ("stylegan2", {"noise": "5=none"}, "have no noise. It is in 0-4"),
        ("stylegan3", {"noise": "fine=none"}, "no noise to choose"),
        ("pggan", {"psi": 0.5}, "no W space"),
    ],
)
def test_what_cannot_be_honoured_is_refused(kind, options, cause):
    with pytest.raises(UserError, match=cause):
        make_model(kind).generate([0], **options)
