"""The checker, which plants flags and fetches them again as their owner."""

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from .clients import Door, Host, Http, SizedReplies
from .recording import Recording

ADDRESS = "127.0.0.9"


@dataclass(frozen=True)
class Flag:
    text: str
    # Where it rests. Each game has its own places.
    place: Enum
    # Everybody knows a flag's ID, and only the checker knows its token.
    id: str
    token: str


@dataclass(frozen=True)
class Api:
    """How a web service stores a flag, and fetches it."""

    path: str
    doors: tuple[Door, ...]
    takes_json: bool = False

    def store(self, http: Http, id: str, token: str, body: str) -> None:
        post = http.post_json if self.takes_json else http.post_form
        assert post(self.path, {"id": id, "token": token, "body": body}) == b"stored"

    def fetch(self, http: Http, id: str, token: str) -> bytes:
        return http.get(self.path, {"id": id, "token": token})


class Checker(ABC):
    # What a referee is told of the flags.
    pattern: str
    folder: str
    # The places that are behind a web service, and those that are behind PUT and GET in lines.
    apis: Mapping[Enum, Api]
    line_doors: Mapping[Enum, Door]

    def __init__(self, recording: Recording, host: Host, dice: random.Random) -> None:
        self.recording = recording
        self.host = host
        self.dice = dice
        self.flags: list[Flag] = []

    @abstractmethod
    def new_text(self) -> str: ...

    def plant(self, place: Enum) -> Flag:
        text = self.new_text()
        flag = Flag(text, place, id=f"f{len(self.flags):04}", token=self.dice.randbytes(8).hex())
        self.flags.append(flag)
        self.store(flag)
        return flag

    def check(self, flag: Flag) -> None:
        found = self.fetch(flag)
        assert found is None or found.decode() == flag.text, (flag, found)

    def store(self, flag: Flag) -> None:
        """A flag whose place is behind no service gets a file of the folder."""
        if api := self.apis.get(flag.place):
            with self._open(api) as http:
                api.store(http, flag.id, flag.token, flag.text)
        elif door := self.line_doors.get(flag.place):
            with SizedReplies(self.host, door, ADDRESS) as lines:
                assert lines.ask(f"PUT {flag.id} {flag.token} {flag.text}") == b"stored"
        else:
            self.recording.exec("dd", "status=none", f"of={self.folder}/{flag.id}", stdin=f"{flag.text}\n")

    def fetch(self, flag: Flag) -> bytes | None:
        """None if no service is meant to give the flag out."""
        if api := self.apis.get(flag.place):
            with self._open(api) as http:
                return api.fetch(http, flag.id, flag.token)
        if door := self.line_doors.get(flag.place):
            with SizedReplies(self.host, door, ADDRESS) as lines:
                return lines.ask(f"GET {flag.id} {flag.token}")
        return None

    def _open(self, api: Api) -> Http:
        return Http(self.host, self.dice.choice(api.doors), ADDRESS)
