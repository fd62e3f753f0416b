"""Edits that are carried onto a photograph."""

import numpy as np
import pytest
import torch
from PIL import Image

from latent.subjects import make_model
from projection.stand_in import no_vgg  # noqa: F401
from sgan_lightning import directions, edit
from sgan_lightning.errors import UserError
from sgan_lightning.latent import write_projections
from sgan_lightning.latent.photo import carry

SKY, TINTED_SKY, YELLOW, PURPLE = (60, 120, 220), (75, 110, 225), (230, 200, 30), (150, 60, 200)


def disc(height, width, radius, inside, outside):
    y, x = torch.meshgrid(*(torch.arange(side) - side / 2 for side in (height, width)), indexing="ij")
    is_inside = x.hypot(y) < radius
    return torch.where(is_inside, *(torch.tensor(each)[:, None, None] for each in (inside, outside))).byte()


@pytest.mark.parametrize(("padded", "radius"), [(False, 20), (True, 12)])
def test_the_subject_changes_to_its_own_outline_and_the_rest_stays(padded, radius):
    """The projection's disc is too small, and its edit also tints the sky."""
    grain = torch.randint(0, 6, (1, 200, 300), dtype=torch.uint8)
    photo, wanted = (disc(200, 300, 75, colour, SKY) + grain for colour in (YELLOW, PURPLE))
    edited = carry(photo, disc(64, 64, radius, YELLOW, SKY), disc(64, 64, radius, PURPLE, TINTED_SKY), padded)
    far, well_inside = disc(200, 300, 100, [0], [1])[0].bool(), disc(200, 300, 45, [1], [0])[0].bool()
    assert edited[:, far].equal(photo[:, far]) and edited[:, well_inside].equal(wanted[:, well_inside])
    assert (edited.int() - wanted).abs().float().mean() < 1.5


@pytest.mark.usefixtures("no_vgg")
@pytest.mark.parametrize("kind", ["conditional", "growing"])
def test_it_comes_back_upright_at_its_own_size(kind, tmp_path):
    model, exif = make_model(kind), Image.Exif()
    (found,) = directions(model, count=1, samples=100)
    upright = model.grid([3]).resize((70, 45))
    exif[0x0112] = 6  # as a phone saves a portrait
    upright.transpose(Image.Transpose.ROTATE_90).save(photo := tmp_path / "photo.png", exif=exif)
    latent = edit(model, found, strength=0, photo=photo, steps=2, out=tmp_path / "same")
    assert np.array_equal(Image.open(tmp_path / "same" / "edited.png"), upright)

    edit(model, found, latent, 3, photo=photo, out=tmp_path)
    edited = Image.open(tmp_path / "edited.png")
    assert edited.size == upright.size and not np.array_equal(edited, upright)
    with pytest.raises(UserError, match="is also an input"):
        edit(model, found, latent, photo=tmp_path / "edited.png", out=tmp_path, overwrite=True)


@pytest.mark.usefixtures("no_vgg")
def test_the_latent_of_another_picture_is_named(tmp_path, capsys):
    model = make_model()
    (found,) = directions(model, count=1, samples=100)
    for seed in (0, 1):
        model.grid([seed]).save(tmp_path / f"{seed}.png")
    write_projections(model, tmp_path / "0.png", tmp_path / "found", steps=0)
    for seed in (0, 1):
        edit(model, found, tmp_path / "found" / "latent.npz", photo=tmp_path / f"{seed}.png")
        assert ("another picture" in capsys.readouterr().err) == bool(seed)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"photo": "lost.jpg"}, "no file lost.jpg"),
        ({"photo": __file__}, "Cannot read"),
        ({"photo": __file__, "points": "0-1"}, "one latent, not 2"),
        ({"photo": __file__, "points": "3"}, "takes no seeds"),
        ({"photo": __file__, "layers": "40"}, "no layers '40'"),
        ({"photo": __file__, "psi": 0.5}, "for seeds"),
    ],
)
def test_a_mistake_is_named_before_the_search(options, cause):
    model = make_model()
    with pytest.raises(UserError, match=cause):
        edit(model, directions(model, count=1, samples=100)[0], **options)
