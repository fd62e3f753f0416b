"""Fetches the pinned ONNX Runtime Web, so that a page can carry it and ask no other site for anything."""

import gzip
import hashlib
import tarfile
import zlib
from pathlib import Path

from sgan_lightning.errors import UserError
from sgan_lightning.files import cache_dir, user_path
from sgan_lightning.models.downloads import from_web

VERSION = "1.30.0"  # package.json has the same
ADDRESS = f"https://registry.npmjs.org/onnxruntime-web/-/onnxruntime-web-{VERSION}.tgz"
# Some hosts serve .mjs with the wrong type, and some unpack .gz on the way.
FILES = {
    "runtime/wasm.js": "dist/ort.wasm.bundle.min.mjs",
    "runtime/wasm.gzip": "dist/ort-wasm-simd-threaded.wasm",
    "runtime/webgpu.js": "dist/ort.webgpu.bundle.min.mjs",
    "runtime/webgpu.gzip": "dist/ort-wasm-simd-threaded.asyncify.wasm",
}
SHA256 = "134533b7c0907a56abc2822652864984723b3b069bff819c5797dc2dd065ef30"  # of those files, in turn


def runtime_files(local: str | Path | None) -> dict[str, bytes]:
    """Return the page's files of the runtime, from the npm package's .tgz or folder, or by a download."""
    cached = cache_dir("runtime") / ADDRESS.rpartition("/")[2]
    try:
        files = _read(user_path(local)) if local else from_web(ADDRESS, cached, _read)
    except UserError as error:
        raise UserError(f"{error} `npm pack onnxruntime-web@{VERSION}` gives a file for --runtime.") from None
    # Many hosts do not compress WebAssembly, which shrinks to a quarter.
    return {name: gzip.compress(x, 4, mtime=0) if name.endswith("gzip") else x for name, x in files.items()}


def _read(path: Path) -> dict[str, bytes]:
    try:
        if path.is_dir():
            contents = [(path / name).read_bytes() for name in FILES.values()]
        else:
            with tarfile.open(path) as archive:
                members = (archive.extractfile(f"package/{name}") for name in FILES.values())
                contents = [member.read() if member else b"" for member in members]
    except (OSError, EOFError, KeyError, tarfile.TarError, zlib.error):
        raise UserError(f"{path} is not a whole copy of onnxruntime-web.") from None
    if hashlib.sha256(b"".join(contents)).hexdigest() != SHA256:
        raise UserError(f"{path} does not have the hash of onnxruntime-web {VERSION}.")
    return dict(zip(FILES, contents, strict=True))
