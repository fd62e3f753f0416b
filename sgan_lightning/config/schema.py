"""A class's typed keyword-only constructor parameters are its schema."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache, cached_property
from pathlib import PurePath
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from sgan_lightning import registry
from sgan_lightning.errors import UserError, suggest
from sgan_lightning.interfaces import Derived, InMemorySource
from sgan_lightning.interfaces.settings import PathText

AUTO = "auto"
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    annotation: Any
    default: Any
    help: str

    @cached_property
    def derived(self) -> Derived | None:
        marks = get_args(self.annotation) if get_origin(self.annotation) is Annotated else ()
        return next((mark for mark in marks if isinstance(mark, Derived)), None)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        # Inside a tuple, this config also reaches annotations that are dataclasses.
        config = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)
        return TypeAdapter(tuple[self.annotation], config=config)  # type: ignore[name-defined]

    def is_auto(self, value: Any) -> bool:
        """Return whether the value leaves the setting to its `Derived` rule."""
        return self.derived is not None and value == AUTO

    def parse(self, value: Any, context: object = None) -> Any:
        """Convert a value to its type, or raise a ValueError that says what was expected."""
        try:
            (parsed,) = self._adapter.validate_python((value,), context=context)
        except ValidationError as error:
            raise ValueError(_explain(error, value)) from None
        if _became_number(value, plain(parsed)):
            raise ValueError(f"expected a number, not {value!r}. YAML reads yes, no, on and off as booleans.")
        return parsed


@cache
def parameters(cls: type) -> dict[str, Parameter]:
    """Return the settings of a class, with those of its parent if it passes `**settings` on."""
    found: dict[str, Parameter] = {}
    for owner in cls.__mro__:
        if owner.__module__.startswith("torch.") or owner is object:
            break
        if (init := vars(owner).get("__init__")) is None:
            continue
        hints = get_type_hints(init, include_extras=True)
        declared = inspect.signature(init).parameters.values()
        for parameter in declared:
            if parameter.kind is parameter.KEYWORD_ONLY and parameter.name not in found:
                annotation = hints.get(parameter.name, Any)
                found[parameter.name] = Parameter(annotation, parameter.default, _help(cls, parameter.name))
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared):
            break
    # A variant declares the settings that all variants share in its body, so it need not forward them.
    for name, (annotation, default) in getattr(cls, "class_settings", dict)().items():
        found.setdefault(name, Parameter(annotation, default, _help(cls, name)))
    return found


def rule(variant: type, cls: type, name: str) -> Derived | None:
    """Return the variant's own rule for a setting, or else the one in the setting's annotation."""
    for owner, setting, derived in getattr(variant, "derived_defaults", ()):
        if issubclass(cls, owner) and setting == name:
            return derived
    return parameters(cls)[name].derived


def complete(cls: type, settings: Mapping[Any, Any], path: str, problems: list[str]) -> dict[str, Any]:
    """Fill in the defaults, leaving derived ones "auto", and add each fault to `problems`."""
    known = parameters(cls)
    problems += [
        f"{path}.{key}: there is no such setting. {suggest(str(key), known)}"
        for key in settings
        if key not in known
    ]
    filled = {}
    for name, parameter in known.items():
        value = settings.get(name, AUTO if parameter.derived else parameter.default)
        if value is REQUIRED:
            problems.append(f"{path}.{name}: this setting must be given. {parameter.help}".strip())
        elif parameter.is_auto(value):
            filled[name] = value
        else:
            try:
                filled[name] = plain(parameter.parse(value) if name in settings else value)
            except ValueError as error:
                problems.append(f"{path}.{name}: {error}")
    return filled


def refuse(problems: list[str]) -> None:
    if len(problems) == 1:
        raise UserError(problems[0])
    if problems:
        raise UserError("\n  ".join([f"The configuration has {len(problems)} problems:", *problems]))


def construct(cls: type, settings: Mapping[str, Any], *positional: Any, path: str = "") -> Any:
    """Validate plain settings and call the class. What is left "auto" takes the class's own default."""
    known, problems = parameters(cls), list[str]()
    filled = complete(cls, settings, path or cls.__name__, problems)
    refuse(problems)
    given = {name: filled[name] for name in settings if not known[name].is_auto(filled[name])}
    return cls(*positional, **{name: known[name].parse(value) for name, value in given.items()})


def build(group: str, name: str, settings: Mapping[str, Any], context: object = None) -> Any:
    """Build a plugin from its name and settings. Its positional parameter, if any, gets `context`."""
    cls = registry.load(group, name)
    _, *declared = inspect.signature(cls.__init__).parameters.values()
    takes_it = declared and declared[0].kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD
    return construct(cls, settings, *([context] if takes_it else []), path=name)


def plain(value: Any, change_path: Callable[[PurePath | str], Any] = str) -> Any:
    """Convert to lists, dicts and scalars, which YAML, JSON and a weights-only checkpoint can all hold."""
    if isinstance(value, PurePath | PathText):
        return change_path(value)
    if isinstance(value, InMemorySource) or type(value) is str:
        return value  # pydantic refuses the surrogates in a file name that is not UTF-8
    if isinstance(value, BaseModel):
        value = {field.alias or key: getattr(value, key) for key, field in type(value).model_fields.items()}
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {as_key(str(plain(key))): plain(item, change_path) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [plain(item, change_path) for item in value]
    simple = to_jsonable_python(value)
    return plain(simple) if isinstance(simple, dict | list) else simple


def as_key(text: str) -> str | float:
    """Turn a key back into a number if it is one, since JSON spells a schedule's points as text."""
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        return text
    return int(float(text)) if float(text).is_integer() else float(text)


def _became_number(given: Any, parsed: Any) -> bool:
    if isinstance(given, dict) and isinstance(parsed, dict):
        return any(_became_number(item, parsed.get(key, item)) for key, item in given.items())
    if isinstance(given, list) and isinstance(parsed, list):
        return any(map(_became_number, given, parsed))
    return isinstance(given, bool) and not isinstance(parsed, bool)


def _explain(error: ValidationError, value: Any) -> str:
    """Word the error. Of a union's failures, only those that got furthest into the value are reported."""
    failures = error.errors()
    depth = max(len(failure["loc"]) for failure in failures)
    furthest = [failure for failure in failures if len(failure["loc"]) == depth]
    telling = [failure for failure in furthest if failure["type"] != "dataclass_type"] or furthest
    messages, hint = [], ""
    for failure in telling:
        place = f"'{failure['loc'][-1]}': " if isinstance(value, dict) and failure["input"] != value else ""
        if failure["type"] == "missing":
            place = f"'{failure['loc'][-1]}': "
        message = "a valid tuple" if failure["type"] == "sequence_str" else failure["msg"]
        messages.append(place + message.removeprefix("Input should be ").removeprefix("Value error, "))
        if failure["type"] == "literal_error" and isinstance(failure["input"], str) and len(telling) == 1:
            hint = " " + suggest(failure["input"], re.findall(r"'([^']*)'", failure["ctx"]["expected"]))
        if failure["type"] == "string_unicode":
            hint = " This text is not UTF-8."
        if failure["type"] == "string_type" and isinstance(failure["input"], int | float):
            hint = " Put it in quotes."
    messages = [
        text.split(", unable to")[0].replace("a valid tuple", "a list in [brackets]") for text in messages
    ]
    joint = "; " if isinstance(value, dict) else " or "
    return f"got {value!r}, expected {joint.join(dict.fromkeys(messages))}.{hint}"


def _help(cls: type, name: str) -> str:
    """Find a setting's entry under "Args:" in the docstring of the class or of a parent."""
    for owner in cls.__mro__:
        entry = re.search(rf"^    {name}: (.*(?:\n {{5,}}.*)*)", inspect.cleandoc(owner.__doc__ or ""), re.M)
        if entry:
            return " ".join(entry[1].split())
    return ""
