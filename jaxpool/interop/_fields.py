"""Reads the fields of a description, however they are spelled, and names the one at fault."""

import difflib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxpool._geometry import arguments
from jaxpool._geometry.arguments import Pads, Shape

CELL_LIMIT = 2**22

_REQUIRED: Any = object()
_WORDS = {"true": True, "false": False, "none": None, "null": None, "": None}
_POOLING_WORDS = re.compile("kernel|ksize|window|stride|pad|dilat|pool|ceil|round|format|layout")


def within_limit(name: str, lengths: Sequence[int]) -> None:
    if math.prod(lengths) > CELL_LIMIT:
        raise ValueError(
            f"`{name}` spans {tuple(lengths)} cells, and a description may ask for {CELL_LIMIT} in "
            "all. If that is meant, call the jaxpool function directly."
        )


def plain(value: Any) -> Any:
    """Numbers, flags and tuples in place of their spellings. Nothing is evaluated."""
    if isinstance(value, bytes):
        value = value.decode()
    if arguments.is_sequence(value):
        return tuple(map(plain, value))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        return value
    text = value.strip()
    if listed := re.fullmatch(r"[(\[]([^()\[\]]*)[)\]]|([^()\[\]]*,[^()\[\]]*)", text):
        entries = (listed[1] or listed[2] or "").strip().removesuffix(",")
        return plain(entries.split(",")) if entries else ()
    if re.fullmatch(r"[+-]?\d{1,30}(\.\d*)?[lL]?", text):
        return plain(float(text.rstrip("lL")))
    return _WORDS.get(text.lower(), text)


def from_json(description: Any) -> Mapping[str, Any]:
    if isinstance(description, str | bytes):
        data = description.encode() if isinstance(description, str) else description
        try:
            description = json.loads(data, object_pairs_hook=_agreeing)
        except json.JSONDecodeError as error:
            raise ValueError(f"The description is not valid JSON: {error}.") from None
    if not isinstance(description, Mapping):
        raise TypeError(f"Expected a JSON object, as text or a mapping, but got {description!r}.")
    return description


def _agreeing(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for name, value in pairs:
        if name in result and plain(result[name]) != plain(value):
            raise ValueError(f"`{name}` is given twice, as {result[name]!r} and {value!r}.")
        result[name] = value
    return result


class Fields:
    """The fields of one description. Names ignore case, and a null value is a missing one."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._spelling = {str(name).strip().lower(): name for name in given}
        self._raw = _agreeing((str(name).strip().lower(), value) for name, value in given.items())
        self._asked: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return self.get(name, None) is not None

    def raw(self, name: str) -> Any:
        self._asked.add(name.lower())
        return self._raw.get(name.lower())

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        value = plain(self.raw(name))
        if value is not None and value != ():
            return value
        if default is _REQUIRED:
            raise ValueError(
                f"`{name}` is missing; the fields are {list(self._spelling.values())}."
            )
        return default

    def flag(self, name: str, default: bool = False) -> bool:
        return arguments.flag(name, self.get(name, default))

    def choice(self, name: str, options: Sequence[str], default: Any = _REQUIRED) -> str:
        return arguments.choice(name, self.get(name, default), options)

    def size(self, name: str, default: Any = _REQUIRED, least: int = 1) -> int:
        return self.sizes(name, 1, default, least)[0]

    def sizes(self, name: str, rank: int | None, default: Any = _REQUIRED, least: int = 1) -> Shape:
        """One whole number per axis. Without `rank`, the field's own length sets it."""
        value = self.get(name, default)
        value = value[0] if isinstance(value, tuple) and len(value) == 1 else value
        rank = rank or (len(value) if isinstance(value, tuple) else 1)
        entries = arguments.per_axis(name, value, rank)
        sizes = tuple(arguments.integer(name, entry, least) for entry in entries)
        within_limit(name, [max(size, 1) for size in sizes])
        return sizes

    def pads(self, name: str, rank: int, interleaved: bool) -> Pads:
        """A `(low, high)` pair per axis, from a list that is pairs, or all lows and then highs."""
        entries = arguments.per_axis(name, self.get(name, 0), 2 * rank)
        flat = [arguments.integer(name, entry, 0) for entry in entries]
        halves = (flat[::2], flat[1::2]) if interleaved else (flat[:rank], flat[rank:])
        pairs = tuple(zip(*halves, strict=True))
        within_limit(name, [1 + low + high for low, high in pairs])
        return pairs

    def refuse_blanks(self, *names: str) -> None:
        """For formats in which a null does not stand for the default."""
        for name in names:
            if name.lower() in self._raw and name not in self:
                raise ValueError(f"`{name}` is empty. Give it a value, or leave it out.")

    def refuse_others(self, ignored: Sequence[str] = ()) -> None:
        """Refuses any field that was not read, for formats with a closed set of attributes."""
        if others := self._unread(ignored):
            raise ValueError(f"The attribute `{self._spelling[others[0]]}` is not supported.")

    def refuse_options(self, ignored: Sequence[str] = ()) -> None:
        """Refuses a field that was not read, if it looks like an option or a misspelling of one."""
        for name in self._unread(ignored):
            if _POOLING_WORDS.search(name) or difflib.get_close_matches(name, self._asked, 1, 0.8):
                raise ValueError(f"The field `{self._spelling[name]}` is not supported.")

    def _unread(self, ignored: Sequence[str]) -> list[str]:
        """A leading underscore marks a tool's note, in TensorFlow and in MXNet."""
        unread = self._raw.keys() - self._asked - set(ignored)
        return sorted(name for name in unread if not name.startswith("_"))
