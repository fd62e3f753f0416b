"""Finds the images of the split in use, by the names of their folders, shards or arrays."""

import re
from collections import defaultdict
from collections.abc import Set

from sgan_lightning.data import DataSettings
from sgan_lightning.errors import UserError

SYNONYMS = {"training": "train", "testing": "test", "val": "validation", "valid": "validation"}
SPLIT_WORD = re.compile(r"(?<![A-Za-z])(?i:train(ing)?|test(ing)?|val(id(ation)?)?|eval|dev)(?![a-z])")


def split_of(name: str) -> tuple[str, str] | None:
    """Return the split that a name such as x_train or val2017 mentions, and its rest without numbers."""
    if not (found := SPLIT_WORD.search(name)):
        return None
    word = found[0].lower()
    return SYNONYMS.get(word, word), re.sub(r"\d+", "", f"{name[: found.start()]}/{name[found.end() :]}")


def choose_folders(folders: Set[str], settings: DataSettings) -> tuple[Set[str], str | None]:
    """Return the folders of images to read, and the split's name if it leaves any out."""
    if split := settings.split:
        chosen = {folder for folder in folders if f"/{split}/" in f"/{folder}/"}
        chosen = chosen or {folder for folder in folders if split == "all" or _mentions(folder, split)}
        if not chosen:
            raise UserError(
                f"{settings.source} has no images in a folder '{split}'. Change or remove data.split."
            )
    else:
        chosen = set(folders) if settings.version == 1 else _training(folders)
    return chosen, None if chosen == folders else split or "train"


def _mentions(folder: str, split: str) -> bool:
    wanted = SYNONYMS.get(split.lower(), split.lower())
    return any((found := split_of(part)) and found[0] == wanted for part in folder.split("/"))


def _training(folders: Set[str]) -> set[str]:
    """Where `train` lies beside another split of a like name, everything else at that level is left out.

    The names must be alike, or the classes bullet_train and test_tube would pass for splits.
    """
    siblings: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for folder in folders:
        parent = ""
        for part in folder.split("/"):
            if found := split_of(part):
                siblings[parent, found[1]][f"{parent}{part}/"] = found[0]
            parent += f"{part}/"
    parents, wanted = set(), set()
    for (parent, _), splits in siblings.items():
        if "train" in splits.values() and len(set(splits.values())) > 1:
            parents.add(parent)
            wanted |= {path for path, split in splits.items() if split == "train"}
    return {folder for folder in folders if (above := ancestors(folder)) & wanted or not above & parents}


def ancestors(folder: str) -> set[str]:
    """Return the folder and those above it. Each ends in a slash, except the top, which is empty."""
    return {"", *(f"{folder}/"[: slash.end()] for slash in re.finditer("/", f"{folder}/"))}
