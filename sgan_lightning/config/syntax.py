"""Reads and writes the YAML of configs, in which numbers are decimal and a blank value removes nothing."""

import re
from typing import Any, cast

import yaml

from sgan_lightning.config.sections import COLLECTIONS, COMPONENTS, SETTINGS
from sgan_lightning.errors import UserError

MAX_DEPTH = 32
MAX_NODES = 10_000  # with aliases expanded

_TAG = "tag:yaml.org,2002:"
# YAML 1.1, which PyYAML follows, reads 010 as 8 and 1:30 as 90, and takes 1e-4 for text.
_NUMBERS = {
    "int": r"[-+]?(\d[\d_]*|0x[\da-fA-F]+)$",
    "float": r"([-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$",
}
_HINTS = {  # for text that fails to parse and matches the pattern
    r'"[^"\n]*\\': "Put a path with backslashes in 'single quotes'.",
    r"\t": "Indent with spaces, not tabs.",
    r"(?m)^\s*```": "Remove the ``` lines.",
    "\N{NO-BREAK SPACE}": "The text has no-break spaces, as when copied from a web page. Retype them.",
}


class _Loader(yaml.SafeLoader):
    # Allows the surrogates by which Python holds a file name that is not UTF-8.
    NON_PRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")  # type: ignore[misc]
    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, form) for tag, form in forms if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
        for first, forms in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_integer(self, node: yaml.Node) -> int:
        return int(node.value.replace("_", ""), 16 if "x" in node.value else 10)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                if (name := self.construct_object(key)) in seen:
                    raise UserError(f"line {key.start_mark.line + 1} has the duplicate key {name!r}")
                seen.add(name)
        return node


class _Dumper(yaml.SafeDumper):
    """Quotes text that this dialect, or YAML 1.1, would read as something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Loader.add_constructor(f"{_TAG}int", _Loader.construct_integer)
for _kind, _form in _NUMBERS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(_TAG + _kind, re.compile(_form, re.ASCII), list("-+.0123456789"))


def dump(config: dict[Any, Any]) -> str:
    return yaml.dump(config, Dumper=_Dumper, allow_unicode=True, sort_keys=False)


def parse(text: str, *, is_config: bool = False) -> Any:
    """Parse YAML into plain data. The message of a `UserError` is a clause that gives the cause."""
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return {} if is_config else None
        _check_size(root)
        if is_config:
            _interpret_blanks(root)
        return loader.construct_document(root)
    except RecursionError:
        raise UserError(f"it is nested more than {MAX_DEPTH} deep") from None
    except (yaml.YAMLError, ValueError) as error:
        lines = [line.strip().removeprefix('in "<unicode string>", ') for line in str(error).splitlines()]
        cause = " ".join(line for line in lines if line != "^")
        hints = [hint for sign, hint in _HINTS.items() if re.search(sign, text)]
        raise UserError(". ".join([cause, *hints])) from None


def split_list(text: str) -> list[str]:
    """Split at each comma that no bracket or quote encloses. Return nothing if the text is no such list."""
    try:
        nodes = cast(yaml.Node, yaml.compose(f"[{text}]", _Loader)).value
    except (yaml.YAMLError, UserError, RecursionError):
        return []
    return [text[node.start_mark.index - 1 : node.end_mark.index - 1] for node in nodes]


def _check_size(root: yaml.Node) -> None:
    level, count = [root], 0
    for _ in range(MAX_DEPTH):
        children: list[yaml.Node] = []
        for node in level:
            children += node.value if isinstance(node, yaml.SequenceNode) else sum(_items(node), ())
            if count + len(children) > MAX_NODES:
                raise UserError(f"it has more than {MAX_NODES:,} keys and values")
        level, count = children, count + len(children)
    if level:
        raise UserError(f"it is nested more than {MAX_DEPTH} deep")


def _interpret_blanks(root: yaml.Node) -> None:
    """A blank section changes nothing, a blank entry turns its plugin on, and a blank setting is an error."""
    for section, node in list(_items(root)):
        if section.value not in (*SETTINGS, *COMPONENTS, *COLLECTIONS):
            continue
        if _is_blank(node):
            root.value.remove((section, node))
        for index, (key, value) in enumerate(_items(node)):
            if section.value in COLLECTIONS and _is_blank(value):
                node.value[index] = key, yaml.MappingNode(f"{_TAG}map", [])
            else:
                _refuse_blanks(key, value, section.value)


def _refuse_blanks(key: yaml.Node, node: yaml.Node, parent: str) -> None:
    path, line = f"{parent}.{key.value}", key.start_mark.line + 1
    if _is_blank(node) and str(key.value).isdecimal():
        raise UserError(f"line {line}: {path} has no value. Write a number without commas, as 1000 or 0.5.")
    if _is_blank(node):
        raise UserError(
            f"line {line}: {path} has no value. Give it one or write null. "
            "A value that starts with # needs quotes."
        )
    for child, value in _items(node):
        _refuse_blanks(child, value, path)


def _items(node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
    return node.value if isinstance(node, yaml.MappingNode) else []


def _is_blank(node: yaml.Node) -> bool:
    return node.value == "" and node.tag == f"{_TAG}null"
