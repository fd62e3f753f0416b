"""Pickles in other people's layouts, put together without their code."""

import pickle
import re

import torch

from sgan_lightning.interfaces import ImageSpec
from sgan_lightning.models.pickles import Global, Instance
from sgan_plugins.architectures.stylegan2.generator import StyleGAN2Generator

SOURCE = "raise SystemExit('embedded source must never run')"


class _Pickler(pickle._Pickler):
    def save(self, value, save_persistent_id=True):
        if isinstance(value, Global):
            module, _, name = value.name.rpartition(".")
            self.write(pickle.GLOBAL + f"{module}\n{name}\n".encode())
        elif isinstance(value, Instance):
            self.save(Global(value.name))
            self.save(value.args)
            self.write(pickle.REDUCE)
            if value.state is not None:
                self.save(value.state)
                self.write(pickle.BUILD)
        else:
            super().save(value, save_persistent_id)


def write_pickle(path, content, protocol=4):
    with path.open("wb") as file:
        _Pickler(file, protocol).dump(content)
    return path


def persistent(state, attributes, prefix=""):
    """A module as NVIDIA's PyTorch code pickles it, from tensors and other attributes by dotted name."""

    def within(table):
        return {name.removeprefix(prefix): value for name, value in table.items() if name.startswith(prefix)}

    tensors, plain = within(state), within(attributes)
    children = dict.fromkeys(name.partition(".")[0] for name in [*tensors, *plain] if "." in name)
    members = {
        **{name: value for name, value in plain.items() if "." not in name},
        "_parameters": {name: value for name, value in tensors.items() if "." not in name},
        "_buffers": {},
        "_modules": {name: persistent(state, attributes, f"{prefix}{name}.") for name in children},
    }
    meta = {"type": "class", "version": 6, "module_src": SOURCE, "class_name": "Generator", "state": members}
    return Instance("torch_utils.persistence._reconstruct_persistent_obj", (meta,))


def common_attributes(generator):
    spec = generator.spec
    return {
        "z_dim": generator.z_dim,
        "w_dim": generator.w_dim,
        "c_dim": spec.num_classes,
        "img_resolution": spec.height,
        "img_channels": spec.channels,
        "mapping.fc0.bias_gain": 0.01,
        "mapping.w_avg_beta": 0.995,
    }


def small_generator(classes=(), side=8, channels=3, **settings):
    """A StyleGAN2 in which nothing is left at zero."""
    narrow = {"z_dim": 8, "w_dim": 8, "mapping_layers": 2, "channel_base": 64, "channel_max": 8}
    height, width = (side, side) if isinstance(side, int) else side
    return jittered(StyleGAN2Generator(ImageSpec(channels, height, width, classes), **narrow | settings))


def jittered(network):
    for value in network.state_dict().values():
        value += 0.1 * torch.randn_like(value)
    return network.eval().requires_grad_(False)


def numbered_from_four(network):
    """Its state dict with the blocks called b4, b8 and so on, as files call them whatever their grids."""
    state = network.state_dict()
    first = min(int(size) for name in state for size in re.findall(r"\bb(\d+)\b", name))
    return {
        re.sub(r"\bb(\d+)\b", lambda b: f"b{int(b[1]) * 4 // first}", name): state[name] for name in state
    }


def pickled_stylegan2(generator, attributes=None):
    known = common_attributes(generator) | {"synthesis.b4.conv1.conv_clamp": 256}
    changes = attributes or {}
    tensors = {name: value for name, value in changes.items() if torch.is_tensor(value)}
    return persistent(numbered_from_four(generator) | tensors, known | changes)


def tensorflow_variables(network, scope="{0}x{0}".format):
    """A StyleGAN2 generator or discriminator under TensorFlow's names; `scope(4)` names the first block."""
    is_generator, variables = isinstance(network, StyleGAN2Generator), {}
    layers = {"conv0": "Conv0_up", "torgb": "ToRGB"} if is_generator else {"conv1": "Conv1_down"}
    layers |= {"fromrgb": "FromRGB", "fc": "Dense0"}
    for name, value in numbered_from_four(network).items():
        block, *rest = name.replace("affine.", "mod_").split(".")[is_generator:]
        if is_generator and name.endswith(("conv0.weight", "skip.weight")):
            value = value.flip(2, 3)
        if name.endswith("weight"):
            value = value.permute(2, 3, 1, 0) if value.ndim == 4 else value.T
        if block == "w_avg":
            variables["dlatent_avg"] = value
        elif name.startswith("mapping"):
            variables[f"{block.replace('fc', 'Dense').replace('embed', 'LabelEmbed')}/{rest[0]}"] = value
        elif rest == ["const"]:
            variables[f"{scope(4)}/Const/const"] = value[None]
        elif rest[1] == "noise_const":
            variables[f"noise{sum(key.startswith('noise') for key in variables)}"] = value[None, None]
        else:
            layer = "Conv" if (block, rest[0]) == ("b4", "conv1") else layers.get(rest[0], rest[0].title())
            place = "Output" if layer == "Out" else f"{scope(int(block[1:]))}/{layer}"
            variables[f"{place}/{rest[1]}"] = value - (rest[1] == "mod_bias") * 1
    return variables


def tensorflow_network(variables, arguments, components=None, name="dnnlib.tflib.network.Network"):
    state = {
        "version": 2 if components is None else 3,
        "name": "network",
        "static_kwargs": arguments,
        "build_module_src": SOURCE,
        "build_func_name": "build",
        "variables": [(key, value.numpy()[()]) for key, value in variables.items()],
    }
    return Instance(name, state=state if components is None else state | {"components": components})
