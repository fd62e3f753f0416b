from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import yaml

from sgan_lightning.config import schema
from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.nn import input_gradient
from sgan_plugins.architectures.projected.critic import Critic
from sgan_plugins.architectures.san import SlicedCritic, slice_logits
from sgan_plugins.losses import Hinge

NARROW = {"channel_base": 64, "channel_max": 8}
XL = yaml.safe_load((Path(__file__).parents[1] / "tiny" / "stylegan-xl.yaml").read_text())["discriminator"]


def build(name, classes=()):
    settings = XL if "projected" in name else NARROW
    return schema.build("discriminators", name, settings, ImageSpec(3, 16, 16, classes)).double()


def objective(discriminator, real, fake):
    losses = discriminator.head_losses
    return sum(
        losses.get(head, Hinge()).discriminator(real.logits[head], fake.logits[head]).mean()
        for head in real.logits
    )


def test_the_gradients_are_those_of_the_papers_objective():
    san, labels = build("san-fast"), torch.zeros(8, 0)
    real, fake = (san(images, labels) for images in torch.randn(2, 8, 3, 16, 16, dtype=torch.float64))
    actual = torch.autograd.grad(objective(san, real, fake), list(san.parameters()), retain_graph=True)

    weight = san.out.weight[0] * san.out.weight_gain
    scale, direction = weight.norm(), weight / weight.norm()
    real_logits, fake_logits = (scale * h.features @ direction.detach() + san.out.bias for h in (real, fake))
    hinge = F.relu(1 - real_logits).mean() + F.relu(1 + fake_logits).mean()
    distance = (scale * (real.features - fake.features).mean(0)).detach() @ direction
    torch.testing.assert_close(actual, torch.autograd.grad(hinge - distance, list(san.parameters())))


def test_the_direction_turns_to_the_difference_of_the_mean_features_even_when_the_hinge_is_flat():
    noise = torch.randn(2, 50, 6, 1)
    reals, fakes = noise[0] + 5, noise[1] - 5
    weight = (torch.rand(1, 6) + 0.1).requires_grad_()
    for _ in range(100):
        (real, real_turning), (fake, fake_turning) = (slice_logits(h, weight) for h in (reals, fakes))
        assert Hinge().discriminator(real, fake).max() == 0
        weight.data -= 0.01 * torch.autograd.grad((fake_turning - real_turning).mean(), weight)[0]
    assert F.cosine_similarity(weight, (reals - fakes).mean(0).T) > 0.9999


@pytest.mark.parametrize("classes", [(), ("a", "b")])
@pytest.mark.parametrize("name", ["fast", "stylegan2"])
def test_it_takes_a_plain_discriminators_weights_and_judges_alike(name, classes):
    plain, san = build(name, classes), build(f"san-{name}", classes)
    for parameter in plain.parameters():
        parameter.data += torch.randn_like(parameter) / 10  # or the biases would be 0
    san.load_state_dict(plain.state_dict())
    images = torch.randn(4, 3, 16, 16, dtype=torch.float64, requires_grad=True)
    labels = torch.eye(2, dtype=torch.float64).repeat(2, 1)[:, : len(classes)]
    scores = [network(images, labels).score for network in (san, plain)]
    torch.testing.assert_close(*scores)
    torch.testing.assert_close(*(input_gradient(score, images) for score in scores))


@pytest.mark.parametrize("embedding_dim", [0, 5])
def test_a_sliced_critic_is_the_critic_without_its_last_spectral_norm(embedding_dim):
    critic = Critic([3, 4], 12, embedding_dim, 8).eval()
    maps, embeddings = torch.randn(2, 3, 12, 12), torch.randn(2, embedding_dim)
    critic.out.forward = lambda x: F.conv2d(x, critic.out.weight)
    torch.testing.assert_close(SlicedCritic(critic)(maps, embeddings)[..., 0], critic(maps, embeddings))


def test_each_backbone_has_a_twin_that_trains_only_the_last_layers():
    san = build("san-projected")
    logits = san(torch.randn(8, 3, 16, 16, dtype=torch.float64), torch.zeros(8, 0)).logits
    assert logits.keys() == {*san.heads, *san.head_losses}
    sum(logits[head].sum() for head in san.head_losses).backward()
    turned = {name for name, each in san.named_parameters() if each.grad is not None and each.grad.any()}
    assert turned == {name for name, _ in san.named_parameters() if name.endswith(".out.weight")}
