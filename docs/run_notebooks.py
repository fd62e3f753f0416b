"""Run notebooks, and save them with small outputs: python docs/run_notebooks.py notebooks/*.ipynb

They work in runs/notebooks, so a second call reuses the models that the first one trained.
"""

import base64
import io
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

LARGEST = 512, 256


def small(data: dict[str, str]) -> dict[str, str]:
    """Replace a picture, or an animation's first frame, by a small JPEG."""
    if not (encoded := data.get("image/png") or data.get("image/gif")):
        return data
    picture, file = Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"), io.BytesIO()
    picture.thumbnail(LARGEST, Image.Resampling.LANCZOS)
    picture.save(file, "JPEG", quality=65, optimize=True)
    return {"image/jpeg": base64.b64encode(file.getvalue()).decode(), "text/plain": "A picture"}


def run(path: Path) -> None:
    """Keep only each cell's result, since progress and messages name local paths."""
    notebook, folder = nbformat.read(path, 4), Path("runs", "notebooks")
    folder.mkdir(parents=True, exist_ok=True)
    NotebookClient(notebook, startup_timeout=300, record_timing=False).execute(cwd=folder)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [output for output in cell.outputs if output.output_type == "execute_result"]
        for output in cell.outputs:
            output.data = small(output.data)
    notebook.metadata.pop("widgets", None)
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        run(Path(name))
