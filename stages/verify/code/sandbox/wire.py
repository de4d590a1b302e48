"""Plain data between a program and its tests: one line of type-tagged JSON a message.

Soundness rests on `receive` alone, which builds only the types listed here. `send` runs inside
the program's process, where anything may have been patched.
"""

import json
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Mapping, MappingView
from decimal import Decimal
from fractions import Fraction
from typing import Any, BinaryIO

from .terms import FILE_BYTES


class Opaque:
    """Stands for an object that is not plain data, such as `re.Match`: true, equal to nothing."""


_CONTAINERS: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "deque": deque,
}
_TYPES = {kind.__name__: kind for kind in (bool, int, float, str, list, tuple, set, dict)}
_BUILDERS: dict[str, Callable[[list[Any]], Any]] = _CONTAINERS | {
    "dict": lambda items: dict(zip(items[::2], items[1::2], strict=True)),
    "iterator": iter,
    "bytes": bytes,
    "bytearray": bytearray,
    "array": lambda items: array(items[0], items[1:]),
    "range": lambda items: range(*items),
    "complex": lambda items: complex(*items),
    "fraction": lambda items: Fraction(*items),
    "decimal": lambda items: Decimal(*items),
    "type": lambda items: _TYPES[items[0]],
    "opaque": lambda items: Opaque(),
}


def send(channel: BinaryIO, value: Any) -> None:
    channel.write(json.dumps(_encode(value)).encode() + b"\n")
    channel.flush()


def receive(channel: BinaryIO) -> Any:
    line = channel.readline(FILE_BYTES)
    if not line.endswith(b"\n"):
        raise OverflowError if len(line) == FILE_BYTES else EOFError
    return _decode(json.loads(line))


def _decode(data: Any) -> Any:
    if isinstance(data, dict):
        ((tag, items),) = data.items()
        return _BUILDERS[tag]([_decode(item) for item in items])
    return data


def _encode(value: Any) -> Any:
    if value is None or isinstance(value, (int, float, str)):
        return value
    if type(value).__module__ == "numpy":
        return _encode(value.tolist())
    tag, items = _take_apart(value)
    return {tag: [_encode(item) for item in items]}


def _take_apart(value: Any) -> tuple[str, Any]:
    for tag, container in _CONTAINERS.items():
        if isinstance(value, container):
            return tag, value
    match value:
        case Mapping():
            return "dict", [part for item in value.items() for part in item]
        case Iterator() | MappingView():
            return "iterator", value
        case bytes():
            return "bytes", value
        case bytearray():
            return "bytearray", value
        case array():
            return "array", [value.typecode, *value]
        case range():
            return "range", [value.start, value.stop, value.step]
        case complex():
            return "complex", [value.real, value.imag]
        case Fraction():
            return "fraction", [value.numerator, value.denominator]
        case Decimal():
            return "decimal", [str(value)]
        case type() if value in _TYPES.values():
            return "type", [value.__name__]
    return "opaque", []
