"""TOML tables as typed descriptions, with errors that name the field."""

import re
import tomllib
from importlib import resources
from typing import Annotated, Any

import msgspec

WORD_LIMIT = 1 << 32
Word = Annotated[int, msgspec.Meta(ge=0, lt=WORD_LIMIT)]
Positive = Annotated[float, msgspec.Meta(gt=0, lt=WORD_LIMIT)]
Table = dict[str, Any]  # as tomllib gives it

_EXPECTED = {
    "int": "a whole number that fits 32 bits",
    "float": "a number above 0",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class Description(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of a hardware file. Its `__post_init__` refuses values by raising ValueError."""


def parse(text: str) -> Table:
    """64e6 is a whole number."""
    return tomllib.loads(text, parse_float=lambda n: int(float(n)) if float(n).is_integer() else float(n))


def hardware_text(path: str) -> str:
    return resources.files("ndtc.hardware").joinpath(path).read_text(encoding="utf-8")


def shipped_names(folder: str) -> list[str]:
    files = resources.files("ndtc.hardware").joinpath(folder).iterdir()
    return sorted(file.name.removesuffix(".toml") for file in files if file.name.endswith(".toml"))


def convert[Kind: Description](table: Table, kind: type[Kind]) -> Kind:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        raise ValueError(_explain(str(error), table, msgspec.inspect.type_info(kind))) from None


def _explain(message: str, value: Any, kind: Any) -> str:
    """msgspec's message in the file's own terms, found by following its path through both."""
    problem, _, path = message.partition(" - at `$.")
    if "[...]" in path:  # msgspec leaves out the names in a table of tables
        field = path.partition("[")[0]
        inner = next(each.type for each in kind.fields if each.name == field).value_type
        for name, entry in value[field].items():
            try:
                convert(entry, inner.cls)
            except ValueError as error:
                return f"{field}.{name:.40}: {error}"
    field = path.removesuffix("`")
    for key in re.findall(r"\w+", field):
        if key.isdigit():
            value, kind = value[int(key)], kind.item_type
        else:
            value, kind = value[key], next(each.type for each in kind.fields if each.name == key)
        kind = getattr(kind, "types", [kind])[0]  # an optional field's own type
    prefix = f"{field}." if field else ""
    if problem.startswith("Object contains unknown field"):
        known = [each.name for each in kind.fields]
        unknown = next(key for key in value if key not in known)
        return f"unknown field {prefix + unknown!r:.60}, expected one of {', '.join(known)}"
    if found := re.match(r"Object missing required field `(\w+)", problem):
        return f"{prefix}{found[1]} is missing"
    if found := re.match(r"Expected `(\w+)", problem):
        return f"{field} must be {_EXPECTED[found[1]]}, not {value!r:.40}"
    return f"{field}: {problem}" if field else problem
