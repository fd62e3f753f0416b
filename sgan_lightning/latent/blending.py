"""Blends two related generators layer by layer (Pinkney and Adler, 2020)."""

from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sgan_lightning.console import warn
from sgan_lightning.errors import UserError
from sgan_lightning.files import refuse_existing, user_path
from sgan_lightning.models.exporting import export, terms_of_blend
from sgan_lightning.models.layers import Layers, rows_of
from sgan_lightning.models.model import AnyModel, Loading, Model, load

LEAST_SIMILARITY = 0.1  # the cosine between the weights of separate runs is about 0


def blend(
    base: AnyModel,
    other: AnyModel,
    layers: Layers,
    amount: float = 1,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    **loading: Unpack[Loading],
) -> Model:
    """Return `base` with the weights of `layers` moved towards those of `other`, by an `amount` from 0 to 1.

    The mapping network and the classes stay those of `base`, unless all the layers are taken. If `out` is
    given, the blend is also saved there as a .safetensors file.
    """
    if not 0 <= amount <= 1:
        raise UserError("The amount runs from 0, which is the first model, to 1.")
    path = None if out is None else user_path(out)
    if path and path.suffix.lower() != ".safetensors":
        raise UserError(f"A blend is saved as a model file, so {path.name} must end in .safetensors.")
    base, other = load(base, **loading), load(other, **loading)
    refuse_existing(filter(None, [path]), overwrite, filter(None, [base.path, other.path]))
    generator = base.style_generator("blending by layer")
    rows = rows_of(generator, layers)
    ours, theirs, row_of = generator.state_dict(), other.generator.state_dict(), _rows_of_tensors(base)
    _check_related(base, other, [name for name in ours if name in row_of])

    taken = [name for name in ours if row_of.get(name) in rows]
    if len(rows) == generator.num_ws and base.spec == other.spec and _shapes(ours) == _shapes(theirs):
        taken = list(ours)
    blended = deepcopy(generator)
    blended.load_state_dict(ours | {name: _lerp(ours[name], theirs[name], amount) for name in taken})
    about = {key: value for key, value in base.about.items() if key not in ("scores", "tuned_from")}
    recipe = {"base": base.fingerprint, "other": other.fingerprint, "layers": rows, "amount": float(amount)}
    model = Model(blended, about | terms_of_blend(about, other.about) | {"blend": recipe}, base.precision)
    if path:
        export(model, "safetensors", path, overwrite=overwrite)
    return model


@torch.no_grad()
def _rows_of_tensors(model: Model) -> dict[str, int]:
    """Find the row of ws for each tensor of the synthesis network, by watching it run.

    A layer that is handed one row belongs to it. Any other tensor goes with the row that was last used
    when its module finished, as a constant input or a residual branch does.
    """
    generator = model.style_generator("blending by layer")
    ws = torch.randn(1, generator.num_ws, generator.w_dim, generator=torch.Generator().manual_seed(0))
    ws, latest = ws.to(model.device), [0]
    found: dict[str, int] = {}

    def begin(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        given = [value for value in inputs if isinstance(value, Tensor) and value.shape == ws[:, 0].shape]
        rows = [row for value in given for row in range(generator.num_ws) if value.equal(ws[:, row])]
        if len(rows) == 1:
            latest[0] = rows[0]
            found.update({f"{name}.{key}": rows[0] for key in module.state_dict()})

    def end(name: str, module: nn.Module, *_: Any) -> None:
        for key, _value in (*module.named_parameters(name, False), *module.named_buffers(name, False)):
            found.setdefault(key, latest[0])

    with ExitStack() as hooks:
        for name, module in generator.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(partial(begin, name)))
            hooks.enter_context(module.register_forward_hook(partial(end, name)))
        model.synthesize(ws)
    if not found:
        raise UserError("This generator's layers are not modules of their own, which blending needs.")
    return found


def _check_related(base: Model, other: Model, names: list[str]) -> None:
    ours, theirs = (model.generator.state_dict() for model in (base, other))
    kinds = [f"{type(m.generator).__name__} at {m.spec.width}×{m.spec.height} px" for m in (base, other)]
    difference = None
    if kinds[0] != kinds[1]:
        difference = f"the first is {kinds[0]}, and the second {kinds[1]}"
    elif odd := [name for name in names if name not in theirs or ours[name].shape != theirs[name].shape]:
        shapes = (_shapes(state).get(odd[0], "missing") for state in (ours, theirs))
        difference = "{} is {} in the first, and {} in the second".format(odd[0], *shapes)
    elif base.style_generator("blending").active_ws != other.style_generator("blending").active_ws:
        difference = "they have different numbers of layers in use"
    if difference:
        raise UserError(
            f"These models cannot be blended: {difference}. "
            "Blend a model with a copy that was fine-tuned from it, at the same size."
        )
    matrices = [name for name in names if ours[name].ndim > 1 and name.endswith("weight")]
    pairs = ((ours[name].flatten(), theirs[name].flatten()) for name in matrices)
    cosines = [F.cosine_similarity(first, second.to(first), 0) for first, second in pairs]
    if cosines and torch.stack(cosines).mean() < LEAST_SIMILARITY:
        warn("These models seem to come from separate runs, whose layers do not work together.")


def _shapes(state: dict[str, Tensor]) -> dict[str, list[int]]:
    return {name: list(value.shape) for name, value in state.items()}


def _lerp(ours: Tensor, theirs: Tensor, amount: float) -> Tensor:
    return ours.lerp(theirs.to(ours), amount) if ours.is_floating_point() else ours
