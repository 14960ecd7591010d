"""The kinds of value that a config key may have, and their checks."""

import difflib
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class ConfigError(ValueError):
    """A mistake in the config or on the command line."""


class Key(NamedTuple):
    default: object
    words: str  # what it accepts, for a message
    parse: Callable[[str], object]  # from the command line
    allows: Callable[[Any], bool]


def whole(default: int, low: int = 0, high: float = math.inf) -> Key:
    words = f"a whole number from {low} " + (f"to {high}" if high < math.inf else "up")
    return Key(default, words, int, lambda value: type(value) is int and low <= value <= high)


def real(default: float, words: str = "of any size", within: Callable[[float], bool] = math.isfinite) -> Key:
    return Key(default, f"a number {words}", float, lambda value: type(value) in (int, float) and within(value))


def positive(default: float) -> Key:
    return real(default, "above 0", lambda value: 0 < value < math.inf)


def from_zero(default: float, below: float = math.inf) -> Key:
    return real(default, "from 0 " + (f"to below {below}" if below < math.inf else "up"), lambda v: 0 <= v < below)


def one_of(*options: str | int) -> Key:
    """The first is the default."""
    return Key(options[0], "one of " + ", ".join(map(str, options)), type(options[0]), lambda value: value in options)


def boolean(word: str) -> bool:
    return ("false", "true", "0", "1", "no", "yes").index(word.lower()) % 2 == 1


def flag(default: bool) -> Key:
    return Key(default, "True or False", boolean, lambda value: type(value) is bool)


def text(default: str) -> Key:
    return Key(default, "some text", str, lambda value: isinstance(value, str) and value != "")


def name(default: str) -> Key:
    return Key(default, "a plain name", str, lambda v: text("").allows(v) and v[0] != "." and not set(v) & set("/\\:"))


def optional(key: Key, word: str = "none") -> Key:
    """None unless it is set. On the command line, None is `word`."""

    def parse(given: str) -> object:
        return None if given.lower() in ("", word) else key.parse(given)

    return Key(None, f"{key.words}, or {word}", parse, lambda value: value is None or key.allows(value))


def several(default: tuple[object, ...], each: Key, count: int = 0) -> Key:
    def parse(given: str) -> tuple[object, ...]:
        return tuple(each.parse(part.strip(" '\"")) for part in given.strip("()[] ").split(",") if part.strip())

    def allows(value: object) -> bool:
        return isinstance(value, tuple | list) and count in (0, len(value)) and all(map(each.allows, value))

    return Key(default, f"{count or 'any number of'} values with commas between them, each {each.words}", parse, allows)


def like(value: object) -> Key:
    """A key that is declared by a plain value takes others of its type."""
    match value:
        case Key():
            return value
        case bool():
            return flag(value)
        case int():
            return whole(value)
        case float():
            return real(value)
        case tuple() | list():
            return several(tuple(value), like(value[0] if value else ""))
    return Key(value, "some text", str, lambda given: isinstance(given, str) or given is value)


def flatten(nested: Mapping[str, object]) -> dict[str, Any]:
    """{"model": {"lr": 1}} → {"model.lr": 1}"""
    flat: dict[str, object] = {}
    for outer, value in nested.items():
        flat |= {f"{outer}.{key}": x for key, x in value.items()} if isinstance(value, dict) else {outer: value}
    return flat


def nest(flat: Mapping[str, object]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for path, value in flat.items():
        section, _, key = path.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[key] = value
    return nested


def declare(nested: Mapping[str, object]) -> tuple[dict[str, Any], dict[str, Key]]:
    """The dict of plain defaults, and each key by its dotted name."""
    keys = {path: like(value) for path, value in flatten(nested).items()}
    return nest({path: key.default for path, key in keys.items()}), keys


def find(keys: dict[str, Key], path: str) -> Key:
    def likeness(known: str) -> float:
        return max(difflib.SequenceMatcher(None, path, form).ratio() for form in (known, known.split(".")[-1]))

    if path not in keys:
        raise ConfigError(f"There is no config key {path}. The nearest is {max(keys, key=likeness)}.")
    return keys[path]


def check(keys: dict[str, Key], path: str, value: object) -> object:
    if not (key := find(keys, path)).allows(value):
        raise ConfigError(f"{path} must be {key.words}, not {value!r}.")
    return tuple(value) if isinstance(value, list) else value
