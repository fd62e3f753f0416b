import runpy

import pytest
import timm
import torch
from torchmetrics.functional.image.lpips import _LPIPS

from sgan_lightning.errors import UserError
from sgan_lightning.evaluation import LPIPS, find_extractor
from sgan_lightning.images import to_rgb
from sgan_lightning.interfaces import ImageSpec

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("name", "sides"),
    [("resnet18", [64, 64, 128, 224, 224]), ("dinov2", [84, 84, 168, 224, 224]), ("vgg16", [224] * 5)],
)
def test_input_sizes(name, sides):
    assert [find_extractor(name).side(ImageSpec(3, side, side)) for side in (16, 32, 64, 128, 1024)] == sides


def test_large_images_are_shrunk_without_aliasing(resnet_weights):
    extract = find_extractor(*resnet_weights).load(ImageSpec(1, 480, 480), CPU)
    grey = torch.full((1, 1, 480, 480), 85, dtype=torch.uint8)
    stripes = (255 * (torch.arange(480) % 3 == 1)).byte().expand_as(grey)
    torch.testing.assert_close(extract(stripes), extract(grey), atol=0.01 * extract(grey).max(), rtol=0)


def test_transparency_is_laid_over_white():
    pixels = torch.tensor([[0.0, 100, 200, 0], [0, 100, 200, 255]])[..., None, None]
    assert to_rgb(pixels, 255).flatten(1).tolist() == [[255, 255, 255], [0, 100, 200]]


def test_mistakes_are_explained(resnet_weights, tmp_path):
    spec = ImageSpec(3, 32, 32)
    with pytest.raises(UserError, match="Did you mean 'dinov2'"):
        find_extractor("dino2")
    with pytest.raises(UserError, match=r"no file of resnet18 weights.*timm/resnet18\.a1_in1k"):
        find_extractor("resnet18", str(tmp_path / "missing")).load(spec, CPU)
    with pytest.raises(UserError, match="does not hold resnet18 weights"):
        find_extractor("resnet18", resnet_weights[1]).load(spec, CPU)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet18", "dinov2"])
def test_features_equal_the_yardsticks(name, shared):
    yardstick = runpy.run_path(str(shared / "yardstick.py"))
    model, size, options = yardstick["EXTRACTORS"][name]
    network = timm.create_model(model, pretrained=True, num_classes=0, **options).eval()
    pixels = torch.randint(256, (4, 1, 32, 32), dtype=torch.uint8)
    ours = find_extractor(name).load(ImageSpec(1, 32, 32), CPU)(pixels)
    theirs = yardstick["embed"](network, size, pixels.expand(-1, 3, -1, -1))
    torch.testing.assert_close(ours, theirs.float(), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_lpips_equals_its_definition_on_timms_vgg():
    lpips = LPIPS().train()
    a, b = torch.rand(2, 2, 3, 32, 32) * 2 - 1
    layers = timm.create_model("vgg16.tv_in1k", pretrained=True).features
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    published = _LPIPS(net="vgg", pnet_rand=True)
    expected = 0
    for end, linear in zip((4, 9, 16, 23, 30), published.lins, strict=True):
        x, y = (torch.nn.functional.normalize(layers[:end](((v + 1) / 2 - mean) / std)) for v in (a, b))
        expected += ((x - y).square() * linear.model[-1].weight).sum(1).mean((1, 2))
    distance = lpips(a.requires_grad_(), b)
    torch.testing.assert_close(distance, expected)
    assert torch.autograd.grad(distance.sum(), a)[0].abs().sum() > 0


def test_weights_are_known_by_their_content_under_any_name(tmp_path):
    from safetensors.torch import save

    from sgan_lightning.evaluation.weights import Weights

    (blob := tmp_path / "0a1b2c").write_bytes(save({"weight": torch.ones(2)}))
    with Weights("toy", "owner/toy/model.safetensors", str(blob)).loading() as state:
        assert state["weight"].tolist() == [1, 1]
