"""What outlives a restart, in a folder that only the user can read: the token's key, and recent latents."""

import hmac
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from sgan_lightning.errors import UserError
from sgan_lightning.files import locked, write_text
from sgan_lightning.latent import Direction, Latents

MOST_KEPT = 100


def token_for(port: int) -> str:
    """The same after a restart, so that open pages reconnect. It opens no studio on any other port."""
    path = _folder() / "key"
    with locked(path.with_suffix(".lock"), "Waiting for another studio to start.", wait=True):
        if not path.exists() or len(path.read_bytes()) != 64 or _others_can_read(path):
            write_text(path, secrets.token_hex(32))
            path.chmod(0o600)
        return hmac.new(path.read_bytes(), str(port).encode(), "sha256").hexdigest()[:32]


def keep(made: Latents | Direction) -> str:
    """Store an upload's latent, a drag or a prompt's direction. The page holds only the name returned."""
    name, folder = secrets.token_hex(8), _folder()
    made.save(folder / f"{name}.npz")
    with suppress(FileNotFoundError):  # another studio is pruning
        for old in sorted(folder.glob("*.npz"), key=os.path.getmtime)[:-MOST_KEPT]:
            old.unlink()
    return name


def kept(name: str, what: str) -> Path:
    path = _folder() / f"{name}.npz"
    if not re.fullmatch(r"[0-9a-f]{16}", name) or not path.is_file():
        raise UserError(f"The studio no longer has this page's {what}. Reload the page to start again.")
    path.touch()  # the least recently used go first
    return path


def _folder() -> Path:
    """Not under SGAN_CACHE, which several accounts may share."""
    folder = user_state_path("sgan-lightning", appauthor=False) / "studio"
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


def _others_can_read(path: Path) -> bool:
    return os.name == "posix" and bool(path.stat().st_mode & 0o077)
