"""The options that several commands share. Each has the name of the Python argument that it fills."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

LAYERS = "coarse, middle, fine, all, or ranges such as 0-3,6"
POINTS = "seeds, SEED:CLASS, saved latents and generated PNGs, such as 0-3,7:iris,face.npz"
SEEDS = "--seeds", "--latents"

ConfigsArgument = Annotated[
    list[str],
    Argument(
        metavar="CONFIG... [KEY=VALUE...]",
        help="YAML files or built-in names, merged left to right, then overrides.",
    ),
]
ModelArgument = Annotated[
    str, Argument(help="A run folder, a model file, an https address, hf://OWNER/REPO/FILE or demo.")
]
FolderOption = Annotated[Path, Option(help="The folder to write to.")]
PsiOption = Annotated[float, Option(help="Truncate seeds by this. Below 1 trades variety for quality.")]
ClassOption = Annotated[
    str | None,
    Option(
        "--class",
        "--label",
        help="A class's name or number, a mix such as cat=3,dog=1, or a vector such as 5,45.",
        show_default="each in turn",
    ),
]
NoiseOption = Annotated[str, Option(help="Use const, random or none, or choose by layer: none,fine=random.")]
DeviceOption = Annotated[str, Option(help="Compute on auto, cpu, cuda, cuda:N or mps.")]
PrecisionOption = Annotated[
    str, Option(metavar="auto|full", help="auto draws in half precision on a GPU, and full in float32.")
]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace what is there.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON document.")]
VideoOption = Annotated[Path, Option(help="The .mp4, .webm or .gif to write, or a folder for the frames.")]
FpsOption = Annotated[float, Option(help="How many frames there are in a second.")]
ScaleOption = Annotated[int, Option(min=1, help="Enlarge each pixel this many times.")]
