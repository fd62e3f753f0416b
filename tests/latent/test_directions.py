import pytest
import torch
import torch.nn.functional as F

from latent.subjects import KINDS, make_model
from sgan_lightning import directions, edit
from sgan_lightning.errors import UserError
from sgan_lightning.latent import latents_of, render
from sgan_lightning.latent.discovery import interfacegan as module
from sgan_lightning.latent.discovery.annotations import read_labels
from sgan_lightning.latent.discovery.interfacegan import Labelled, interfacegan
from sgan_lightning.models import write_images
from sgan_lightning.testing.toys import ToyExtractor


def alignment(first, second):
    return F.cosine_similarity(first, second, 0).item()


def brightness(pixels):
    return pixels.float().mean((1, 2, 3))


def test_ganspace_gives_the_principal_axes_one_deviation_long():
    model = make_model("third-party")
    axes, deviations, _ = torch.linalg.svd(model.generator.mapping.weight)  # w is linear in z
    for found, axis, deviation in zip(
        directions(model, count=3, samples=50_000), axes.T, deviations, strict=False
    ):
        assert abs(alignment(found.vector, axis)) > 0.99
        assert found.vector.norm().item() == pytest.approx(deviation.item(), rel=0.02)


@pytest.mark.parametrize(
    ("kind", "layers", "readers"),
    [
        ("stylegan2", "1", ["synthesis.b4.torgb.affine", "synthesis.b8.conv0.affine"]),
        ("growing", "0-1", ["synthesis.b4.conv0.affine", "synthesis.b4.conv1.affine"]),
        ("pggan", None, ["stem"]),
    ],
)
def test_sefa_factorises_the_weights_that_read_those_layers(kind, layers, readers):
    model = make_model(kind)
    weights = torch.cat([model.generator.get_submodule(name).weight[:, :8] for name in readers])
    (found,) = directions(model, "sefa", count=1, layers=layers)
    assert abs(alignment(found.vector, torch.linalg.svd(F.normalize(weights)).Vh[0])) > 0.999


def test_a_dimension_moves_one_axis_in_the_chosen_layers():
    model = make_model()
    (found,) = directions(model, "dimensions", dimensions=[5], layers="fine")
    before = latents_of(model, [0])
    assert (edit(model, found, 0).ws != before.ws)[0].nonzero().tolist() == [[4, 5], [5, 5]]
    assert (edit(model, found, 0, layers=1).ws != before.ws)[0].nonzero().tolist() == [[1, 5]]


@pytest.mark.parametrize("kind", KINDS)
def test_interfacegan_follows_a_classifier_on_every_model(kind, tmp_path):
    model = make_model(kind)
    label = 0 if model.spec.classes else None
    before = brightness(model.generate(range(48), label=label))
    middle = before.median()
    options = {"attribute": "Bright", "label": label, "samples": 200, "shown": 0, "out": tmp_path}
    directions(
        model, "interfacegan", classifier=lambda pixels: {"bright": brightness(pixels) - middle}, **options
    )
    after = brightness(render(model, edit(model, tmp_path / "bright.npz", range(48), label=label)))
    assert (after > before)[before < middle].float().mean() >= 0.8


def test_a_kept_attribute_is_projected_out():
    codes = torch.randn(4000, 8)
    labelled = Labelled(codes, {"old": codes[:, 0] + codes[:, 1], "glasses": codes[:, 1]})
    assert alignment(interfacegan(labelled, "old", None, [])[0], torch.eye(8)[:2].sum(0)) > 0.99
    assert alignment(interfacegan(labelled, "old", None, ["glasses"])[0], torch.eye(8)[0]) > 0.99
    with pytest.raises(UserError, match="Nothing is left"):
        interfacegan(labelled, "old", None, ["old"])


def test_two_steps_lead_from_one_of_a_models_classes_to_another():
    model = make_model("conditional")
    (found,) = directions(model, "interfacegan", attribute="dog", against="cat")
    cat, dog = model.w_centre(model.labels([0, 1]))
    gap = (dog - cat) @ F.normalize(found.vector, dim=0)
    assert 2 * found.vector.norm().item() == pytest.approx(gap.item(), rel=0.1)


def test_a_classifier_is_fitted_to_labelled_images(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "find_extractor", lambda *_: ToyExtractor())
    model = make_model()
    order = brightness(model.generate(range(60))).argsort().tolist()
    write_images(model, tmp_path / "dark", order[:20])
    write_images(model, tmp_path / "light", order[-20:])
    options = {"attribute": "light", "against": "dark", "samples": 300}
    (from_images,) = directions(model, "interfacegan", data=tmp_path, **options)
    (from_latents,) = directions(model, "interfacegan", labels=tmp_path, **options)
    assert alignment(from_images.vector, from_latents.vector) > 0.8


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("seed,hat\n3,1\n4,0\n5,\n", "utf-8"),
        ("Seed;hat;\r\n3;TRUE;\r\n4;FALSE;\r\n;;\r\n5\r\n", "utf-8-sig"),
        ("My labels\n\nhat\tseed\nyes\t3\nNo\t4\n\t5", "utf-16"),
        ('seed, hat\n3, "0,9"\n4, 0.2\n5,', "utf-8"),
        ("seed,hat\n3,２\n4,0.5\n5,n/a", "utf-8"),
        ("seed,label\n3,hat\n4,cap\n5,", "utf-8"),
        ("seed,hat,notes\n3.0,Y,1.2.3\n4.0,N,hat\n5.0,,", "utf-8"),
        ("seed;hat\n3;1,250\n4;0,5\n5;", "utf-8"),
    ],
)
def test_tables_as_people_save_them(text, encoding, tmp_path):
    model = make_model()
    (path := tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    labelled = read_labels(model, path, ["hat"])
    torch.testing.assert_close(labelled.codes, latents_of(model, [3, 4, 5]).ws[:, 0])
    present, absent, unknown = labelled.scores["hat"]
    assert present > 0 > absent and unknown.isnan()


def test_a_value_may_be_named_with_its_column(tmp_path):
    (path := tmp_path / "labels.csv").write_text("seed,hair,eyes\n3,dark,blue\n4,fair,Dark")
    scores = read_labels(make_model(), path, ["hair=dark", "Eyes=dark", "fair"]).scores
    assert [each.tolist() for each in scores.values()] == [[1, -1], [-1, 1], [-1, 1]]


def test_pictures_saved_with_their_latents_can_be_sorted_or_listed(tmp_path):
    model = make_model()
    for seed, name in enumerate(["cap", "hat"]):
        latents_of(model, [seed]).save(tmp_path / name / "0000.npz")
        model.grid([seed]).save(tmp_path / name / "0000.png")
    (table := tmp_path / "labels.csv").write_text("File Name,hat\ncap/0000.npz,no\nhat\\0000.npz,yes")
    for labels in (tmp_path, table):
        labelled = read_labels(model, labels, ["hat"])
        torch.testing.assert_close(labelled.codes, latents_of(model, [0, 1]).ws[:, 0])
        assert labelled.scores["hat"].tolist() == [-1, 1]


def test_a_table_may_give_each_seeds_class(tmp_path):
    model = make_model("conditional")
    (path := tmp_path / "labels.csv").write_text("seed,class,hat\n3,owl,1\n4,,0")
    expected = latents_of(model, [3, 4], label=["owl", "cat"]).ws[:, 0]
    torch.testing.assert_close(read_labels(model, path, ["hat"], label="cat").codes, expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("3,1\n4,0", "header row"),
        ("seed,hat\nthree,1", "'three'"),
        ("seed,hat,hat\n3,1,0", "name of its own"),
        ("seed,hat\n3,1,0", "name of its own"),
        ("seed,hat\n3,yes\n4,noo", "but has 'noo'"),
        ("seed,hat\n3,5\n4,#DIV/0!", "but has '#div/0!'"),
        ('seed,hat\n3,950\n4,"1,200"', "decimals or thousands"),
        ("seed;hat\n3;950,5\n4;1.200", "decimals or thousands"),
        ("seed,head,hand\n3,hat,cane\n4,cap,hat", "'head=hat' or 'hand=hat'"),
        ("seed,cap\n3,1", "no attribute or class 'hat'"),
        ("seed,hat\n3,1\n4,0", "needs 5 on each side"),
    ],
)
def test_a_bad_table_is_explained(text, cause, tmp_path):
    (path := tmp_path / "labels.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        directions(make_model(), "interfacegan", attribute="hat", labels=path)


@pytest.mark.parametrize("method", ["ganspace", "dimensions"])
def test_a_model_without_w_says_so(method):
    with pytest.raises(UserError, match="no W space"):
        directions(make_model("pggan"), method)
