"""The codes of images, and the mixture that new ones are drawn from."""

import pytest
import torch
import torch.nn.functional as F

from sgan_plugins.architectures.aided.codes import CODE_DIM, Components
from sgan_plugins.architectures.aided.mixture import Mixture


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def blobs(*sizes):
    """Codes round far-apart centres, each blob stretched along an axis of its own."""
    which = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    axis = F.one_hot(which, CODE_DIM)
    return 30 * axis.roll(10, 1) + (0.5 + 1.5 * axis) * torch.randn(len(which), CODE_DIM), which


def fitted(codes, labels=None, cluster_size=100, clusters=8):
    labels = torch.zeros(len(codes), 0) if labels is None else labels
    mixture = Mixture(CODE_DIM, clusters, labels.shape[1] if labels.ndim == 2 else int(labels.max()) + 1)
    mixture.fit(codes, labels, cluster_size)
    return mixture


def draw(mixture, count=4000, label=()):
    return mixture(torch.randn(count, mixture.z_dim), torch.tensor(label).float().expand(count, -1))


def test_draws_have_each_clusters_weight_mean_and_covariance():
    codes, which = blobs(300, 100)
    drawn = draw(fitted(codes, cluster_size=200))
    second = drawn[:, 11] > 15
    assert second.float().mean() == pytest.approx(0.25, abs=0.03)
    for new, old in ((drawn[~second], codes[which == 0]), (drawn[second], codes[which == 1])):
        torch.testing.assert_close(new.mean(0), old.mean(0), atol=0.2, rtol=0)
        torch.testing.assert_close(new.std(0), old.std(0), atol=0.05, rtol=0.1)


def test_a_code_finds_its_own_cluster_even_when_another_mean_is_nearer():
    wide, narrow = torch.randn(200, CODE_DIM), 0.4 * torch.randn(200, CODE_DIM)
    narrow[:, 0] += 20
    mixture = fitted(torch.cat([wide, narrow]), cluster_size=200)
    code = wide[:1].clone()
    code[0, 0] = 11
    torch.testing.assert_close(mixture.centre(code, torch.zeros(1, 0))[0], wide.mean(0))


def test_redrawing_keeps_each_codes_cluster_and_the_spread():
    codes, which = blobs(1000, 1000)
    new = fitted(codes, cluster_size=1000).redraw(codes, torch.zeros(2000, 0), 0.75)
    assert torch.equal(new[:, 11] > 15, which == 1)
    assert new[:1000, 0].std() == pytest.approx(2, rel=0.1)
    assert torch.stack([new, codes])[:, :1000, 0].corrcoef()[0, 1] == pytest.approx(0.5, abs=0.07)


def test_no_cluster_stands_for_a_single_image():
    codes, _ = blobs(40, 1, 2)
    mixture = fitted(codes, cluster_size=1)
    used = mixture.log_weights.exp() > 0
    assert (mixture.log_weights[used].exp() * len(codes)).round().min() >= 8
    assert torch.cdist(mixture.means[used], codes).min() > 1


def test_a_class_draws_only_its_own_codes():
    codes, which = blobs(60, 20, 20)
    mixture = fitted(codes, which)
    for index, label in enumerate(torch.eye(3).tolist()):
        assert draw(mixture, 200, label)[:, 10 + index].min() > 15


def test_a_class_still_draws_its_own_codes_from_half_precision_weights():
    mixture = fitted(*blobs(70, 70), cluster_size=10, clusters=16)
    mixture.labels.copy_(mixture.labels.half())
    mixture.load_state_dict(mixture.state_dict())
    assert draw(mixture, 200, [0.0, 1.0])[:, 11].min() > 15


def test_near_copies_count_once():
    codes, _ = blobs(60)
    photo = 30 * torch.eye(CODE_DIM)[20]
    mixture = fitted(torch.cat([codes, photo + 0.1 * torch.randn(16, CODE_DIM)]), cluster_size=12)
    assert (mixture.means - photo).norm(dim=1).min() > 20
    assert mixture.log_weights.exp() @ mixture.means[:, 20] == pytest.approx(30 / 61, abs=0.2)


@pytest.mark.parametrize("singles", [1, 20])
def test_a_class_of_one_image_draws_from_the_cluster_that_holds_it(singles):
    codes, which = blobs(50, 50, 20)
    classes = which.clamp(max=1)
    classes[-singles:] = 2 + torch.arange(singles)
    codes[-1] = codes[0] + torch.randn(CODE_DIM)  # it looks like the first class
    mixture = fitted(codes, classes, cluster_size=10, clusters=16)
    label = F.one_hot(classes[-1:]).float()
    centres = mixture.centre(draw(mixture, 100, label[0].tolist()), label)
    assert len(centres.unique(dim=0)) == 1
    assert centres[0, 10] > 1 and (centres[0] - codes[-1]).norm() > 5


@pytest.mark.parametrize(("each", "clusters"), [(8, 2064), (1, 128)])
def test_thousands_of_classes_each_draw_near_their_own_images(each, clusters):
    classes = torch.arange(2000).repeat(each)
    codes = torch.randn(len(classes), CODE_DIM)
    codes[:, 0] += 100 * (classes % 2)
    mixture = fitted(codes, classes, clusters=clusters)
    restored = Mixture(CODE_DIM, clusters, 2000)
    restored.load_state_dict(mixture.state_dict())
    drawn = restored(torch.randn(2000, mixture.z_dim), torch.eye(2000))
    assert torch.equal(drawn[:, 0] > 50, torch.arange(2000) % 2 == 1)


def test_a_label_vector_draws_the_codes_that_go_with_it():
    codes, which = blobs(50, 50)
    mixture = fitted(codes, 40 + 100 * which[:, None] + torch.randn(100, 1), cluster_size=50)
    assert draw(mixture, 200, [138])[:, 11].min() > 15 > draw(mixture, 200, [45])[:, 11].max()


@pytest.mark.parametrize("count", [1, 5, 200])
def test_components_give_back_what_they_span(count):
    features = torch.randn(count, 6) @ torch.randn(6, 40)
    components = Components(40, 8)
    components.fit(features)
    torch.testing.assert_close(components.invert(components(features)), features, atol=1e-3, rtol=0)
    assert components(features).square().mean() == pytest.approx(float(count > 1), abs=1e-3)


def test_fine_tuning_keeps_the_meaning_of_the_components():
    mixing = torch.randn(8, 40)
    old, new = torch.randn(2, 500, 8) @ mixing
    components = Components(40, 8)
    components.fit(old)
    before = components(new)
    components.fit(new)
    assert F.cosine_similarity(components(new), before).mean() > 0.95
