import random
from collections import Counter
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from sgan_lightning.data.module import ImageDataModule, Stream
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Schedule
from sgan_lightning.training import GANModule
from sgan_plugins.losses import Hinge
from small import networks


@pytest.mark.parametrize("seed", range(20))
def test_each_epoch_holds_every_image_once_and_any_position_can_be_looked_up(seed):
    rng = random.Random(seed)
    size, mirror = rng.randint(1, 60), rng.random() < 0.5
    stream = Stream(size, mirror=mirror, seed=seed)
    length = stream.epoch_length
    items = list(zip(*stream.at(range(3 * length)), strict=True))
    everything = Counter((index, flip) for index in range(size) for flip in {False, mirror})
    assert all(Counter(items[start : start + length]) == everything for start in range(0, 3 * length, length))
    positions = rng.choices(range(3 * length), k=10)
    again = Stream(size, mirror=mirror, seed=seed).at(positions)
    assert list(zip(*again, strict=True)) == [items[position] for position in positions]


@pytest.mark.parametrize("mirror", [False, True])
def test_a_balanced_epoch_has_each_class_equally_often_and_uses_its_images_evenly(mirror):
    classes = np.repeat([0, 1, 3], [50, 9, 2])  # class 2 has no images
    stream = Stream(61, mirror=mirror, seed=1, classes=classes)
    length = stream.epoch_length
    items = list(zip(*stream.at(range(30 * length)), strict=True))
    counts = Counter(classes[index] for index, _ in items[:length])
    assert len(counts) == 3 and max(counts.values()) - min(counts.values()) <= 1
    uses = Counter(item for item in items[:length] if classes[item[0]] == 1)
    assert len(uses) == 9 * (1 + mirror) and max(uses.values()) - min(uses.values()) <= 1
    assert len(set(items)) == length
    assert Stream(61, mirror=mirror, seed=1, classes=classes).at([500]) == ([items[500][0]], [items[500][1]])


def test_balance_is_a_data_setting_that_needs_classes(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (10, 8, 8, 3), np.uint8)
    np.savez(uneven := tmp_path / "uneven.npz", images=pixels, labels=[0] * 9 + [1])
    assert ImageDataModule(uneven, conditional=True, balance=True).stream.at(range(10))[0].count(9) == 5
    with pytest.raises(UserError, match=r"needs data\.conditional=true"):
        ImageDataModule(uneven, balance=True)
    np.savez(vectors := tmp_path / "vectors.npz", images=pixels, labels=pixels[:, 0, 0] / 255)
    with pytest.raises(UserError, match="label vectors"):
        ImageDataModule(vectors, conditional=True, balance=True)


def test_two_million_images_are_shuffled_anew_each_epoch():
    stream = Stream(2_000_000, mirror=False, seed=0)
    first, second = (stream.at(range(start, start + 1000))[0] for start in (0, 2_000_000))
    assert len(set(first)) == 1000
    assert max(first) > 1_900_000
    assert len(set(first) & set(second)) < 10


def attach(data, module, rank=0, world_size=1):
    strategy = SimpleNamespace(root_device=torch.device("cpu"))
    data.trainer = SimpleNamespace(
        lightning_module=module, global_rank=rank, world_size=world_size, strategy=strategy
    )
    return data


@pytest.mark.parametrize("seed", range(5))
def test_ranks_share_the_stream_without_gaps_or_overlap(seed):
    rng = random.Random(seed)
    world_size = rng.randint(1, 4)
    batch = Schedule("kimg", {0: 4 * world_size, 0.02: 8 * world_size}, "step")
    module = GANModule(
        *networks(), Hinge(), discriminator_repeats=rng.randint(1, 3), fresh_reals=seed % 2 == 0
    )
    data = ImageDataModule("sample", batch=batch, endless=True, resolution=8, max_images=22)
    steps = [
        list(islice(attach(data, module, rank, world_size).positions(), 9)) for rank in range(world_size)
    ]
    positions = sorted(position for rank in steps for step in rank for position in step)
    assert positions == list(range(len(positions)))
    assert len(steps[0][-1]) == 2 * len(steps[0][0])


def test_mirroring_shows_each_image_both_ways():
    data = ImageDataModule("sample", batch=8, resolution=8, max_images=4, mirror=True)
    (batch,) = attach(data, GANModule(*networks(), Hinge())).train_dataloader()
    originals = data.images.read(range(4))[0]
    drawn = list(zip(batch["index"].tolist(), batch["mirrored"].tolist(), strict=True))
    assert sorted(drawn) == [(index, flip) for index in range(4) for flip in (False, True)]
    for image, (index, flip) in zip(batch["images"], drawn, strict=True):
        assert image.equal(originals[index].flip(2) if flip else originals[index])
