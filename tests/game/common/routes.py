"""How a game describes a way to steal flags, and the truth about it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import Generic, TypeVar

from .checker import Flag
from .clients import Client, Decoder, Door, Http

C = TypeVar("C", bound=Client)


@dataclass(frozen=True)
class Bug:
    # None if no class of flaw fits, as for a mistake of logic or a stolen key.
    flaw: str | None
    # The name of the program to blame starts with one of these.
    programs: tuple[str, ...]


@dataclass(frozen=True)
class Route(Generic[C]):
    name: str
    bug: Bug
    place: Enum
    door: Door
    # Returns the loot, decoded. That must hold the flags. The truth names the last request that it made.
    steal: Callable[[C, list[Flag]], bytes]
    # How many flags it takes at once.
    flags: int = 1


Steal = Callable[[Http, list[Flag]], bytes]


def by_name(path: str, name: str, decode: Decoder = bytes, encoding: str = "", coding: str = "") -> Steal:
    """A request whose field `name` is this text, with the flags' IDs in place of {0} and {1}."""

    def steal(http: Http, flags: list[Flag]) -> bytes:
        fields = {"name": name.format(*(flag.id for flag in flags))}
        if encoding:
            fields["as"] = encoding
        return decode(http.get(path, fields, coding=coding))

    return steal


@dataclass(frozen=True)
class Crash:
    name: str
    bug: Bug
    door: Door
    line: str
