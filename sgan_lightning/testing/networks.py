"""The contracts of generators and discriminators, and of the formats that hold them."""

import json
import pickle
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from sgan_lightning.config import schema
from sgan_lightning.interfaces import (
    Discriminator,
    Format,
    Generator,
    Growable,
    Judgement,
    Network,
    Snapshot,
    Stage,
    StyleGenerator,
)
from sgan_lightning.models import restore
from sgan_lightning.testing.probes import (
    BATCH,
    assert_gradient,
    assert_tensor,
    assert_twice_differentiable,
    buffers_kept,
    changed_since,
    close,
    seeded,
    some_images,
    some_labels,
    state_of,
)
from sgan_lightning.testing.replay import check_replay

FOREIGN = {"notes.txt": b"Not a model.\n", "other.pkl": pickle.dumps({"other": [1, 2, 3]})}


@seeded()
def check_generator(generator: Generator, extras: dict[str, Tensor] | None = None) -> None:
    """Check that it draws, learns and can be saved. Pass any extras that it takes, for 4 images."""
    assert isinstance(generator, Generator), "A generator must be a child of `Generator`."
    assert isinstance(getattr(generator, "z_dim", None), int), "A generator must set `z_dim`."
    spec = generator.spec
    z, labels = torch.randn(BATCH, generator.z_dim), some_labels(spec)
    with buffers_kept(generator):
        images = generator.train()(z, labels)
    assert_tensor(images, (BATCH, spec.channels, spec.height, spec.width), "The generator's output")
    assert_gradient((images * torch.randn_like(images)).sum(), generator.parameters(), "its parameters")

    state = state_of(generator.eval())
    with torch.no_grad():
        images = _sample(generator, z, labels)
        assert not changed_since(state, generator), "Sampling in evaluation mode must not change its state."
        assert close(_sample(generator, z[:1], labels[:1]), images[:1]), (
            "In evaluation mode an image must depend on its own latent and label alone, not on its batch "
            "or on chance."
        )
        assert not close(_sample(generator, -z, labels), images), "The images ignore their latents."
        if spec.num_classes > 1:
            assert not close(_sample(generator, z, labels.roll(1, 1)), images), "The images ignore labels."
        assert close(_sample(deepcopy(generator), z, labels), images), (
            "The average needs a deep copy to work."
        )
        _assert_restores(generator, lambda network: _sample(network, z, labels))
    if isinstance(generator, StyleGenerator):
        check_style_generator(generator)
    check_replay(generator, extras=extras)


@seeded()
def check_style_generator(generator: StyleGenerator) -> None:
    """Check what mixing, truncation, path length and projection rely on. `check_generator` includes this."""
    z, labels = torch.randn(BATCH, generator.z_dim), some_labels(generator.spec)
    state = state_of(generator.train())
    w = generator.map(z, labels)
    assert_tensor(w, (BATCH, generator.w_dim), "The result of `map`")
    centre = generator.w_centre(labels)
    assert_tensor(centre, w.shape if centre.ndim == 2 else w.shape[1:], "The result of `w_centre`")
    assert 1 <= generator.active_ws <= generator.num_ws, "`active_ws` must be from 1 to `num_ws`."

    ws = generator.broadcast(w).detach().clone().requires_grad_()
    images = generator.synthesize(ws, noise="const")
    assert not changed_since(state, generator), "Running statistics may move only when `track` is set."
    assert close(generator(z, labels, noise="const"), images), "`forward` must be `map`, then `synthesize`."
    for noise in ("const", "none"):
        first, second = (generator.synthesize(ws.detach(), noise=noise) for _ in range(2))
        assert torch.equal(first, second), f"Synthesis with noise='{noise}' must not be random."
    for name, row in generator.noise_rows.items():
        assert generator.get_buffer(name).ndim == 2 and 0 <= row < generator.num_ws, (
            f"`noise_rows` must name [H, W] buffers and rows of ws, and '{name}' does not."
        )
    assert_twice_differentiable(images, ws, "the synthesis")
    with buffers_kept(generator):
        generator.synthesize(generator.broadcast(generator.map(z, labels, track=True)), track=True)


@seeded()
def check_discriminator(discriminator: Discriminator, extras: dict[str, Tensor] | None = None) -> None:
    """Check that it judges in the right shapes, can be differentiated twice, and can be saved."""
    assert isinstance(discriminator, Discriminator), "A discriminator must be a child of `Discriminator`."
    spec, count = discriminator.spec, max(BATCH, discriminator.group_size)
    count -= count % discriminator.group_size
    taken = {name: (extras or {})[name] for name in discriminator.extras}
    images, labels = some_images(spec, count).requires_grad_(), some_labels(spec, count)
    with buffers_kept(discriminator):
        judgement = discriminator.train()(images, labels, **taken)
    assert isinstance(judgement, Judgement) and judgement.logits, "It must return a `Judgement` with logits."
    for head, logits in judgement.logits.items():
        assert logits.ndim == 2, f"The logits of '{head}' must have shape [N, K], not {list(logits.shape)}."
        assert_tensor(logits, (count, logits.shape[1]), f"The logits of '{head}'")
    assert_gradient(judgement.score.sum(), discriminator.parameters(), "its parameters")
    assert_twice_differentiable(discriminator(images, labels, **taken).score, images, "the discriminator")

    with torch.no_grad():
        judge = partial(_judge, images=images, extras=taken)
        if discriminator.eval().classifies:
            assert_tensor(judgement.class_logits, labels.shape, "Its class logits")
        elif spec.num_classes > 1:
            relabelled = judge(discriminator, labels=labels.roll(1, 1))
            assert not close(relabelled, judge(discriminator, labels=labels)), "The logits ignore labels."
        _assert_restores(discriminator, partial(judge, labels=labels))
    check_replay(discriminator, extras=extras)


@seeded()
@torch.no_grad()
def check_growable(
    network: Growable,
    resolutions: Sequence[int] = (),
    *,
    fades: bool = True,
    extras: dict[str, Tensor] | None = None,
) -> None:
    """Check that it runs at each resolution, that its fades start smoothly, and that its stage is saved."""
    spec, final = network.spec, network.stage
    z, labels = torch.randn(BATCH, getattr(network, "z_dim", 0)), some_labels(spec)

    def run(stage: Stage, images: Tensor) -> Tensor:
        network.stage = stage
        if isinstance(network, Discriminator):
            return _judge(
                network.train(), images, labels, {name: (extras or {})[name] for name in network.extras}
            )
        assert isinstance(network, Generator)
        assert_tensor(network.train()(z, labels), images.shape, f"In training, the output at {stage}")
        enlarged = _sample(network.eval(), z, labels)
        assert_tensor(enlarged, some_images(spec).shape, f"In evaluation mode, the output at {stage}")
        return enlarged

    for low, high in pairwise(resolutions or spec.pyramid()):
        images = some_images(spec, resolution=low)
        enlarged = F.interpolate(images, scale_factor=high // low)
        before = run(Stage(low), images)
        assert not close(run(Stage(high), enlarged), before), f"The {high} px block never counts."
        assert not fades or close(run(Stage(high, 0, 0), enlarged), before), (
            f"The output jumps as the fade to {high} px begins: at alpha 0 its block must not count."
        )

    network.stage = fading = Stage(spec.resolution, 0.25, 3)
    state, network.stage = state_of(network), final
    network.load_state_dict(state)
    restored, network.stage = network.stage, final
    assert restored == fading, "The stage must be saved with the network."


def _sample(generator: Generator, z: Tensor, labels: Tensor) -> Tensor:
    noise = {"noise": "const"} if isinstance(generator, StyleGenerator) else {}
    return generator(z, labels, **noise)


@seeded()  # a discriminator may augment on its own
def _judge(discriminator: Discriminator, images: Tensor, labels: Tensor, extras: dict[str, Tensor]) -> Tensor:
    return discriminator(images, labels, **extras).score


def _assert_restores(network: Network, run: Callable[[Any], Tensor]) -> None:
    """Check that it can be rebuilt from its settings and weights, under another random seed."""
    with seeded(20170):
        twin = schema.construct(type(network), schema.plain(network.settings), network.spec)
    twin.load_state_dict(state_of(network))
    assert close(run(twin.eval()), run(network)), (
        "Built again from its settings and state_dict, the network gives other results. "
        "Keep all that is random or learned in parameters and persistent buffers."
    )


def check_format(format: Format, example: Path | None = None) -> None:
    """Check that it ignores other kinds of file, reads the small file `example`, and writes it back."""
    assert isinstance(format, Format), "A format must be a child of `Format`."
    with TemporaryDirectory() as folder:
        for name, content in FOREIGN.items():
            Path(folder, name).write_bytes(content)
            try:
                claimed = format.read(Path(folder, name)) is not None
            except Exception as error:
                raise AssertionError(f"`read` must give None for a foreign file, not {error!r}.") from error
            assert not claimed, "`read` must give None for a foreign file: every format is asked in turn."
        if example is None:
            return
        snapshot = format.read(example)
        assert isinstance(snapshot, Snapshot), f"`read` must give a `Snapshot` of {example.name}."
        _check_snapshot(snapshot)
        if type(format).write is not Format.write:
            format.write(snapshot, Path(folder, example.name))
            copy = format.read(Path(folder, example.name))
            assert copy is not None and copy.spec == snapshot.spec, "It must read what it writes."
            torch.testing.assert_close(
                copy.generator.state, snapshot.generator.state, msg="Writing changed the weights."
            )


def _check_snapshot(snapshot: Snapshot) -> None:
    try:
        json.dumps(snapshot.about)
    except TypeError as error:
        raise AssertionError(f"A snapshot's `about` must be JSON: {error}") from error
    for saved in filter(None, (snapshot.generator, snapshot.training_generator)):
        check_generator(cast(Generator, restore("generators", saved, snapshot.spec)))
    if critic := snapshot.discriminator:
        check_discriminator(cast(Discriminator, restore("discriminators", critic, snapshot.spec)))
