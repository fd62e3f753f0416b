"""Turns a network into its plugin's name, settings and weights, and back."""

import torch
from torch import Tensor

from sgan_lightning import registry
from sgan_lightning.config import schema
from sgan_lightning.errors import UserError
from sgan_lightning.interfaces import Discriminator, Generator, ImageSpec, Network, SavedNetwork
from sgan_lightning.models.limits import SizeLimit, damage_reported


class MisfitError(UserError):
    """Weights do not have the names and shapes that their network's settings give."""


def describe(network: Network) -> tuple[str, dict[str, object]]:
    """Return its plugin's name and all its settings, so that a new default cannot alter a saved model."""
    cls = type(network)
    groups = {Generator: "generators", Discriminator: "discriminators", Network: "networks"}
    name = registry.name_of(next(groups[kind] for kind in groups if issubclass(cls, kind)), cls)
    if name is None:
        return cls.__name__, {}
    defaults = {key: parameter.default for key, parameter in schema.parameters(cls).items()}
    return name, schema.plain(defaults | network.settings)


def save(network: Network) -> SavedNetwork:
    """Return the network as plain data on the CPU."""
    return SavedNetwork(*describe(network), {key: value.cpu() for key, value in network.state_dict().items()})


def restore(group: str, saved: SavedNetwork, spec: ImageSpec) -> Network:
    """Build a saved network, in evaluation mode, leaving the global random numbers as they were."""
    # Other networks may also build pretrained backbones, which are not saved with them.
    unsaved = 2**26 if group == "generators" else 2**30
    limit = SizeLimit(2 * sum(value.numel() for value in saved.state.values()) + unsaved)
    with damage_reported("The model"):
        with torch.random.fork_rng(devices=[]), limit:
            network = schema.build(group, saved.name, saved.settings, spec)
        try:
            network.load_state_dict(saved.state)
        except RuntimeError:
            raise MisfitError(
                f"The weights do not fit a {saved.name} {group[:-1]}: {_mismatch(saved.state, network)}. "
                "The file may be from a fork that changed the architecture."
            ) from None
    return network.eval()


def _mismatch(state: dict[str, Tensor], network: Network) -> str:
    needed = network.state_dict()
    if extra := [name for name in state if name not in needed]:
        return f"the file has {extra[0]!r:.80}, which the network does not"
    for name, value in needed.items():
        if name not in state:
            return f"the file lacks {name}"
        if state[name].shape != value.shape:
            return f"{name} has the shape {list(state[name].shape)} where {list(value.shape)} is needed"
    return "their values cannot be copied"
