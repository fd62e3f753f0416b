"""Reads the labels of a folder or archive from a metadata file, else dataset.json, else class folders."""

import json
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO, StringIO
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from sgan_lightning.data import DataSettings, Labels, Listing, Unreadable
from sgan_lightning.data.labels import NoLabels, find_column, find_label_column, read_csv
from sgan_lightning.errors import UserError
from sgan_plugins.sources.splits import split_of

if TYPE_CHECKING:
    from sgan_plugins.sources.folder import Tree

FILE_COLUMNS = ("filename", "file", "filepath", "path", "imagepath", "image", "name")
SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
FOLDERS = "folders"  # as data.label_column, passes over the label files
NOT_CLASSES = ("text", "caption", "prompt", "description", "seed", "id", "width", "height", "url", "license")

Rows = Iterator[tuple[str, Any]]


def tree_labels(source: "Tree", listing: Listing) -> Labels:
    settings, lacks = source.settings, dict[str, NoLabels]()
    kinds = ("metadata.csv", "dataset.json") if settings.version == 1 else LABEL_FILES
    for kind in () if settings.label_column == FOLDERS else kinds:
        if files := [name for name in listing.label_files if name.lower().endswith(kind)]:
            try:
                return _match(source, kind, _read(source, files, kind), listing.names)
            except NoLabels as error:
                lacks[kind] = error
    if settings.label_column not in (None, FOLDERS):
        raise UserError("data.label_column is set, but no metadata file gives labels. Add one, or remove it.")
    if not (folders := _class_folders([source.paths_of(name)[-1] for name in listing.names], settings)):
        causes = "; ".join(map(str, lacks.values()))
        raise NoLabels(causes or "it has no class folders, metadata file or dataset.json")
    if settings.version == 1:
        return Labels.from_values("class folders", folders)
    for kind, lack in lacks.items():
        unknown = [name for name in lack.columns if name and not find_column([name], None, NOT_CLASSES)]
        if len(unknown) > 1 or not (lack.columns or kind == "dataset.json"):  # one column names the files
            raise UserError(f"{lack}. For the folders' names as classes, set data.label_column={FOLDERS}.")
    return Labels.from_values("class folders", [folder and _as_text(folder) for folder in folders])


def _as_text(folder: str) -> str:
    """Take the bytes of a name that are not UTF-8 as Latin-1, so that its class can be shown and saved."""
    return re.sub("[\udc80-\udcff]", lambda byte: chr(ord(byte[0]) - 0xDC00), folder)


def _read(source: "Tree", files: list[str], kind: str) -> dict[str, Any]:
    """Return the labels by image name. Each file's paths start from its own folder."""
    labels: dict[str, Any] = {}
    for file in files:
        try:
            for path, label in LABEL_FILES[kind](file, source.read_file(file), source.settings):
                name = _comparable(posixpath.join(posixpath.dirname(file), path))
                if labels.setdefault(name, label) != label:
                    raise UserError(f"{file} labels {path} both '{labels[name]}' and '{label}'. Keep one.")
        except UnicodeDecodeError:
            raise UserError(f"{file} is not in UTF-8. Save it again as UTF-8.") from None
        except (Unreadable, json.JSONDecodeError, RecursionError) as error:
            raise UserError(f"Cannot read {file}: {error}.") from None
    return labels


def _match(source: "Tree", kind: str, by_name: dict[str, Any], names: list[str]) -> Labels:
    if not by_name:
        raise NoLabels(f"{kind} holds no labels")
    paths = [
        next(filter(by_name.__contains__, map(_comparable, source.paths_of(name))), "") for name in names
    ]
    if not any(paths):
        example = f"it has '{next(iter(by_name))}' where the images have names like '{names[0]}'"
        raise UserError(f"{kind} names none of the images: {example}.")
    values, used = [by_name.get(path) for path in paths], set(paths)
    labels = Labels.from_numbers(kind, values) if kind == "dataset.json" else Labels.from_values(kind, values)
    if source.settings.version > 1:
        _refuse_misspellings(labels)
    strays = (path if path.isprintable() else repr(path) for path in by_name if path not in used)
    return replace(labels, strays=tuple(strays))


def _refuse_misspellings(labels: Labels) -> None:
    """Refuse cat beside CAT or "cat.", which would be learnt apart. Single letters may differ in case."""
    seen: dict[str, str] = {}
    for name in labels.classes:
        plain = unicodedata.normalize("NFKC", name).rstrip(".\0")
        if (first := seen.setdefault(plain.casefold() if len(plain) > 1 else name, name)) != name:
            raise UserError(
                f"{labels.origin} has both {first!r} and {name!r}. Make them one, or rename either."
            )


def _text(content: bytes) -> str:
    return content.decode(json.detect_encoding(content))


def _file_column(columns: Sequence[str], wanted: str | None) -> str | None:
    """Find the column of files. Hugging Face takes NAME_file_name for the column of images NAME."""
    named = [column for column in columns if column.endswith("_file_name")]
    if wanted and f"{wanted}_file_name" in named:
        return f"{wanted}_file_name"
    only = named[0] if len(named) == 1 and not wanted else None
    return find_column(columns, wanted, FILE_COLUMNS) or only


def _comparable(path: str) -> str:
    return unicodedata.normalize("NFC", posixpath.normpath(path.replace("\\", "/")))


def _csv_rows(file: str, content: bytes, settings: DataSettings) -> Rows:
    rows = read_csv(file, content, lambda row: _file_column(row, settings.image_column))
    if not (header := next(rows, None)):
        raise UserError(
            f"{file} needs a header row such as '{settings.image_column or 'file_name'},label'. "
            "Add one, or name the column of files in data.image_column."
        )
    file_column, label_column = _columns(file, header, settings)
    if header.count(label_column) > 1:
        raise UserError(f"{file} has two columns named '{label_column}'. Rename one.")
    for row in rows:
        if any(row[len(header) :]):
            raise UserError(f"{file} has more cells than columns in the row {row}. Put the text in quotes.")
        cells = dict(zip_longest(header, row, fillvalue=""))
        if re.search(r"[\r\n]", cells[label_column]):
            raise UserError(
                f"{file} has an unclosed quote or a line break in the label of {cells[file_column]}."
            )
        if row != header and cells[file_column] and cells[label_column]:
            yield cells[file_column], cells[label_column]


def _jsonl_rows(file: str, content: bytes, settings: DataSettings) -> Rows:
    rows = []
    for number, line in enumerate(StringIO(_text(content), newline=None), 1):
        try:
            rows.append({**json.loads(line.strip() or "{}")})
        except (json.JSONDecodeError, TypeError) as error:
            cause = f"is not one whole JSON object ({getattr(error, 'msg', 'it is another kind of value')})"
            raise UserError(f"Line {number} of {file} {cause}. Put each on one line.") from None
    if columns := list({column: None for row in rows for column in row}):  # rows may differ in their keys
        files, labels = _columns(file, columns, settings)
        yield from _labelled(file, ((row.get(files), row.get(labels)) for row in rows))


def _parquet_rows(file: str, content: bytes, settings: DataSettings) -> Rows:
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        table = ParquetFile(BytesIO(content))
        columns = _columns(file, table.schema_arrow.names, settings)
        paths, labels = (table.read([column]).column(0).to_pylist() for column in columns)
    except (ArrowException, OSError) as error:
        raise Unreadable(str(error).rstrip(".")) from None
    described = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    if classes := described.get("info", {}).get("features", {}).get(columns[1], {}).get("names"):
        labels = [classes[label] if label in range(len(classes)) else None for label in labels]
    return _labelled(file, zip(paths, labels, strict=True))


def _columns(file: str, columns: list[str], settings: DataSettings) -> tuple[str, str]:
    if not (files := _file_column(columns, settings.image_column)):
        raise UserError(
            f"{file} has no column '{settings.image_column or 'file_name'}'. "
            f"Set data.image_column to one of: {', '.join(columns)}."
        )
    return files, find_label_column(file, columns, settings.label_column)


def _labelled(file: str, pairs: Iterator[tuple[Any, Any]]) -> Rows:
    for path, label in pairs:
        if label not in (None, "", -1):
            if not isinstance(path, str):
                raise UserError(f"{file} gives the label {label!r} to {path!r}, which is not a file's name.")
            yield path.strip(), label.strip() if isinstance(label, str) else label


def _json_rows(file: str, content: bytes, settings: DataSettings) -> Rows:
    expected = f'{file} must have the form {{"labels": [["NAME.png", LABEL], ...]}}'
    document = json.loads(_text(content))
    if not isinstance(document, dict) or not isinstance(document.get("labels", 0), list | None):
        raise UserError(f"{expected}.")
    for pair in document["labels"] or []:
        if not (isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str)):
            raise UserError(f"{expected}, but it has the entry {json.dumps(pair)}.")
        if pair[1] not in (None, -1):  # -1 is the usual mark of an unlabelled image
            yield pair[0].strip(), _index_if_number(file, pair[1])


def _index_if_number(file: str, label: object) -> object:
    if whole := re.fullmatch(r"(\d{1,18})(\.0+)?", str(label).strip()):
        return int(whole[1])
    if isinstance(label, int | float):
        raise UserError(
            f"{file} has the label {label}. Use whole numbers from 0, names, or lists of numbers."
        )
    return label


def _class_folders(names: list[str], settings: DataSettings) -> list[str | None] | None:
    """Return each image's folder at the first level where they differ, unless those are splits or shards."""
    folders = {name.rpartition("/")[0] for name in names}
    paths = {folder: folder.split("/") for folder in folders}
    for depth in range(max(map(len, paths.values()))):
        level = {folder: path[depth] if depth < len(path) else None for folder, path in paths.items()}
        found = set(filter(None, level.values()))
        if len(found) < 2 or {name.lower() for name in found} <= SPLITS:
            continue
        splits = {split_of(name) for name in found}  # such as seg_train and seg_test
        are_alike = None not in splits and len({split[1] for split in splits if split}) == 1 < len(splits)
        if are_alike and settings.version > 1:
            continue
        if "00000" in found and all(re.fullmatch(r"\d{5}", name) for name in found):
            return None
        return [level[name.rpartition("/")[0]] for name in names]
    return None


LABEL_FILES = {
    "metadata.csv": _csv_rows,
    "metadata.jsonl": _jsonl_rows,
    "metadata.parquet": _parquet_rows,
    "dataset.json": _json_rows,
}
