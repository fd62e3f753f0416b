"""A folder for any static host, whose page runs the model in the visitor's browser."""

import json
from collections.abc import Iterable
from pathlib import Path

from jinja2 import Template

from sgan_lightning.latent import Direction
from sgan_lightning.models import Model
from sgan_plugins.formats.onnx import SplitOnnxFormat
from sgan_plugins.formats.web.runtime import runtime_files

HERE = Path(__file__).parent


class WebFormat(SplitOnnxFormat):
    """A web page that runs the model, with onnx-split's files and ONNX Runtime Web. Written only.

    Args:
        title: The name of the page.
        runtime: A local copy of the npm package onnxruntime-web, in place of a download.
    """

    def __init__(
        self,
        *,
        half: bool = False,
        directions: Iterable[Direction | str | Path] | str | Path = (),
        title: str = "Generated pictures",
        runtime: str | Path | None = None,
    ) -> None:
        super().__init__(half=half, directions=directions)
        self.title, self.runtime = title, runtime

    def files(self, model: Model) -> dict[str, bytes]:
        files = runtime_files(self.runtime) | super().files(model)
        files |= {path.name: path.read_bytes() for kind in ("*.js", "*.css") for path in HERE.glob(kind)}
        # The page knows the sizes for its progress bar, since a host that compresses does not send them.
        sizes = {name: len(content) for name, content in files.items()}
        template = Template((HERE / "index.html").read_text(encoding="utf-8"), autoescape=True)
        page = template.render(json.loads(files["model.json"]), title=self.title, sizes=sizes)
        return files | {"index.html": page.encode(errors="replace")}
