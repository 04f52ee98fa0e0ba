"""Keyword arguments, in the forms that the native half takes."""

import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from typing import TypeAlias

Word: TypeAlias = str | int | float | os.PathLike[str]
Option: TypeAlias = Word | bool | Iterable[Word] | Mapping[str, Word] | None


def _values(option: Option) -> Iterator[str]:
    if isinstance(option, os.PathLike):
        yield os.fspath(option)
    elif isinstance(option, Mapping):
        yield from (f"{name}={text}" for name, value in option.items() for text in _values(value))
    elif isinstance(option, str | int | float):
        yield str(option)
    elif isinstance(option, bytes):
        raise TypeError(f"an option takes str, not {option!r}")
    elif option is not None:
        yield from (text for value in option for text in _values(value))


def instant(at: int | str | timedelta) -> str:
    return f"{at.total_seconds():f}s" if isinstance(at, timedelta) else str(at)


def keywords(options: Mapping[str, Option]) -> dict[str, bool | list[str]]:
    """Each option as a switch or a list of texts. One that is `None` or `False` is left out."""
    return {
        name.replace("-", "_"): True if option is True else list(_values(option))
        for name, option in options.items()
        if option is not None and option is not False
    }


def flags(options: Mapping[str, Option]) -> list[str]:
    """The options of passes, which declare them as flags."""
    words = []
    for name, option in options.items():
        flag = "--" + name.replace("_", "-")
        if option is True:
            words.append(flag)
        elif option is not False:
            words.extend(f"{flag}={value}" for value in _values(option))
    return words
