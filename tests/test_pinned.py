"""Our networks, losses and ADA still give what they gave while they matched the official outputs.

The conformance tests need files that are not in this repository, and these need none. After a deliberate
change, pass the conformance tests and then run this file as a script, which records `pinned.json` again.
"""

import json
from functools import partial
from pathlib import Path

import pytest
import torch

from conformance import DERIVATIVE, FORWARD, assert_matches
from sgan_lightning import registry, testing
from sgan_lightning.config import schema
from sgan_lightning.interfaces import Clock, ImageSpec, StyleGenerator

PINNED = Path(__file__).with_name("pinned.json")
SPEC = ImageSpec(3, 32, 32, ("a", "b"))
GROUPS = ("generators", "discriminators")
LABELS = torch.eye(2).repeat(2, 1)
SMALL = {"channel_base": 256, "channel_max": 8, "z_dim": 8, "w_dim": 8, "layers": 6, "group_width": 4}


def built(group, name, **settings):
    """A small plugin whose parameters are all disturbed, so that even those that start at zero count."""
    known = schema.parameters(registry.load(group, name))
    part = schema.build(group, name, {key: SMALL[key] for key in SMALL if key in known} | settings, SPEC)
    for parameter in part.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape)
    return part


def generator(name, **settings):
    network = built("generators", name, **settings).eval()
    noise = {"noise": "const"} if isinstance(network, StyleGenerator) else {}
    return network(torch.randn(4, 8), LABELS, **noise)


def discriminator(name):
    return built("discriminators", name)(torch.randn(4, 3, 32, 32), LABELS).score


def loss(name):
    part, (real, fake) = built("losses", name), 2 * torch.randn(2, 4, 1)
    return torch.cat([part.generator(real, fake), part.discriminator(real, fake)])


def penalty(name):
    """Its gradient in the weights of its player."""
    term, networks = built("regularizers", name), [built(group, "stylegan2") for group in GROUPS]
    batch = testing.make_pass(term, *networks)
    weights = list(getattr(batch, term.player).parameters())
    gradients = torch.autograd.grad(term(batch), weights, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients])


def ada(transforms):
    augmentation = built("augmentations", "ada", transforms=transforms, target=None, p=0.7)
    return augmentation(torch.randn(8, 3, 32, 32), Clock())


OUTPUTS = {
    generator: ["pggan", "stylegan", "stylegan2", "stylegan3", "r3gan"],
    discriminator: ["pggan", "stylegan", "stylegan2", "r3gan"],
    loss: ["nonsaturating", "hinge", "wasserstein", "relativistic"],
    penalty: ["r1", "path_length", "gradient_penalty", "r1_r2"],
    ada: ["blit", "geom", "color", "filter", "bgcfnc"],
}
CASES = {f"{make.__name__}/{name}": partial(make, name) for make, names in OUTPUTS.items() for name in names}
CASES["generator/stylegan3-r"] = partial(generator, "stylegan3", kernel=1, radial_filters=True)
CASES["generator/stylegan-xl"] = partial(generator, "stylegan-xl", head_layers=4, embedding_dim=8)


def digest(case):
    """Eight random projections of the output, to which every one of its values contributes."""
    torch.manual_seed(0)
    output = CASES[case]().detach().flatten()
    return torch.randn(8, len(output), generator=torch.Generator().manual_seed(1)).double() @ output.double()


@pytest.mark.parametrize("case", CASES)
def test_the_output_is_the_pinned_one(case):
    expected = torch.tensor(json.loads(PINNED.read_text())[case])
    assert_matches(digest(case), expected, DERIVATIVE if case.startswith("penalty") else FORWARD)


if __name__ == "__main__":
    rows = [f'  "{case}": {[float(f"{x:.7g}") for x in digest(case).tolist()]}' for case in CASES]
    PINNED.write_text("{\n" + ",\n".join(rows) + "\n}\n")
