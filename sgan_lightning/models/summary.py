"""`info`: what a model is, and where it came from."""

from typing import Any

from sgan_lightning.interfaces import Growable, StyleGenerator
from sgan_lightning.models.layers import layer_groups
from sgan_lightning.models.limits import damage_reported
from sgan_lightning.models.model import AnyModel, load
from sgan_lightning.models.saved import describe

ORIGINS = ("converted_from", "origin", "tuned_from", "blend", "licence")  # keys of a model's `about`


def info(model: AnyModel) -> dict[str, Any]:
    """Describe a model's size, classes, latent widths, origin, training and scores, as plain data."""
    model = load(model, "cpu")
    generator, spec, about = model.generator, model.spec, model.about
    latent: dict[str, Any] = {"z_dim": generator.z_dim}
    if isinstance(generator, StyleGenerator):
        layers = {name: f"{rows[0]}-{rows[-1]}" for name, rows in layer_groups(generator).items() if rows}
        latent |= {"w_dim": generator.w_dim, "num_ws": generator.num_ws, "layers": layers}
    stage = generator.stage if isinstance(generator, Growable) and generator.is_growing else None
    has_vectors = model.label_sample is not None
    with damage_reported("The model's record of its training"):
        config = about.get("config", {})
        batch = config.get("train", {}).get("batch")
        training = {
            "variant": config.get("variant", {}).get("name"),
            "data": config.get("data", {}).get("source"),
            "images": about.get("images"),
            "kimg": about.get("kimg"),
            "batch": batch if isinstance(batch, int) else None,  # a schedule is no single figure
            "still_growing_at": f"{stage.resolution} px" if stage else None,
        }
        scores = {name: {"value": score["value"], **score} for name, score in about.get("scores", {}).items()}
    return {
        "generator": describe(generator)[0],
        "fingerprint": model.fingerprint,
        "parameters": sum(weight.numel() for weight in generator.parameters()),
        "size": {"width": spec.width, "height": spec.height, "channels": spec.channels},
        "classes": [] if has_vectors else list(spec.classes),
        "label_vector_length": spec.num_classes if has_vectors else None,
        "latent": latent,
        "networks": list(model.networks),
        "origin": {key: about[key] for key in ORIGINS if key in about},
        "training": {key: value for key, value in training.items() if value is not None},
        "scores": scores,
    }
