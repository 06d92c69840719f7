"""Reads the FAIR scheduler's pools from Spark's `fairscheduler.xml`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar

from msgspec import Struct

from sparkish.settings.setting import SettingError, make_int_parser

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

T = TypeVar("T")
SchedulingMode = Literal["FIFO", "FAIR"]

MAX_POOL_FILE_BYTES = 1 << 20
_FIELD_NAMES = ("schedulingmode", "minshare", "weight")


class PoolSpec(Struct, frozen=True):
    """One `<pool>` element."""

    name: str
    mode: SchedulingMode = "FIFO"
    min_share: int = 0
    weight: int = 1


class PoolFile(Struct):
    """The pools of a file, and the warnings to show the user about it."""

    pools: list[PoolSpec]
    warnings: list[str]


def parse_scheduling_mode(text: str) -> SchedulingMode:
    if text.upper() not in ("FIFO", "FAIR"):
        raise ValueError("expected FIFO or FAIR")
    return "FAIR" if text.upper() == "FAIR" else "FIFO"


def read_pool_file(path: Path) -> PoolFile:
    """Return the pools in `path`. As in Spark, an invalid value is replaced by its default, with a warning.

    Raise `SettingError` if the file cannot be read, or if a pool is unnamed or defined inconsistently.
    """
    warnings: list[str] = []
    pools: dict[str, PoolSpec] = {}
    for element in _parse_xml(path).iter():
        if _normalize_name(element.tag) != "pool":
            continue
        pool = _read_pool(element, path, warnings)
        if pools.setdefault(pool.name, pool) != pool:
            raise SettingError(
                f"The pool file {path} defines pool {pool.name!r} twice, with different values"
            )
    if not pools:
        warnings.append(f'The pool file {path} has no <pool name="..."> element')
    return PoolFile(list(pools.values()), warnings)


def _parse_xml(path: Path) -> "Element":
    from xml.etree import ElementTree
    from xml.parsers.expat import ExpatError

    try:
        with path.open("rb") as file:
            content = file.read(MAX_POOL_FILE_BYTES + 1)
        if len(content) > MAX_POOL_FILE_BYTES:
            raise ValueError("it is larger than 1 MiB")
        _check_expanded_size(content.lstrip())
        return ElementTree.fromstring(content.lstrip())
    except (OSError, ValueError, LookupError, ExpatError, ElementTree.ParseError) as error:
        raise SettingError(f"Cannot read the pool file {path}: {error}") from None


def _check_expanded_size(content: bytes) -> None:
    """Raise ValueError if entities or attribute defaults expand `content` past MAX_POOL_FILE_BYTES."""
    from xml.parsers import expat

    character_count = 0

    def count_text(text: str) -> None:
        nonlocal character_count
        character_count += len(text)
        if character_count > MAX_POOL_FILE_BYTES:
            raise ValueError("with entities expanded, it is larger than 1 MiB")

    def count_element(tag: str, attributes: dict[str, str]) -> None:
        for text in (tag, *attributes, *attributes.values()):
            count_text(text)

    # Unlike ElementTree's parser, this one stops at the first exception from a handler.
    parser = expat.ParserCreate()
    parser.CharacterDataHandler, parser.StartElementHandler = count_text, count_element
    parser.Parse(content, True)


def _read_pool(element: "Element", path: Path, warnings: list[str]) -> PoolSpec:
    """Read a pool's fields from attributes or child elements, and append any problems to `warnings`."""
    values = {_normalize_name(key): text.strip() for key, text in element.attrib.items()}
    values |= {_normalize_name(child.tag): (child.text or "").strip() for child in element}
    name = values.pop("name", "")
    if not name:
        raise SettingError(f"The pool file {path} has a <pool> without a name")
    pool_description = f"Pool {name!r} in {path}"
    warnings.extend(
        f"{pool_description} has an unknown field {key!r}" for key in values if key not in _FIELD_NAMES
    )

    def read_field(key: str, parse: Callable[[str], T], default: T) -> T:
        text = values.get(key.lower())
        try:
            return default if text is None else parse(text)
        except ValueError as error:
            warnings.append(f"{pool_description} has {key} {text!r}: {error}. Using {default}")
            return default

    return PoolSpec(
        name,
        read_field("schedulingMode", parse_scheduling_mode, "FIFO"),
        read_field("minShare", make_int_parser(0), 0),
        read_field("weight", make_int_parser(1), 1),
    )


def _normalize_name(name: str) -> str:
    """Return `name` in lower case and without its XML namespace."""
    return name.rpartition("}")[2].lower()
