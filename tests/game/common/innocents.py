"""The requests that steal nothing and that both games make."""

import random
from abc import ABC, abstractmethod
from enum import Enum

from .checker import Checker, Flag
from .clients import Client, Http

PAGES = ("about", "help", "news")


class Innocents(ABC):
    def __init__(self, dice: random.Random, checker: Checker) -> None:
        self.dice = dice
        # Of its flags, only the IDs are sent.
        self.checker = checker

    @abstractmethod
    def visit(self, client: Client) -> None:
        """Makes a request or two that suit this connection, and checks the replies."""

    def echo_flag(self, http: Http, *, as_json: bool = False) -> None:
        """Posts something that looks like a flag, and gets it back at once."""
        text = self.checker.new_text()
        post = http.post_json if as_json else http.post_form
        assert post("/echo", {"body": text}).decode() == text

    def keep_note(self, http: Http) -> None:
        """Stores a text beside the flags, and fetches it."""
        api = self.checker.apis[self.dice.choice(self.places_behind(http))]
        id = f"n{self.dice.randbytes(6).hex()}"
        token = self.dice.randbytes(8).hex()
        body = f"It's note {self.dice.randbytes(16).hex()}"
        api.store(http, id, token, body)
        assert api.fetch(http, id, token).decode() == body

    def guess_token(self, http: Http) -> None:
        """Has the service look a flag up, and refuse it."""
        flag = self.any_flag(self.dice.choice(self.places_to_guess(http)))
        assert self.checker.apis[flag.place].fetch(http, flag.id, "guess") in (b"", b"refused")

    def places_behind(self, http: Http) -> list[Enum]:
        return [place for place, api in self.checker.apis.items() if http.door in api.doors]

    def places_to_guess(self, http: Http) -> list[Enum]:
        return self.places_behind(http)

    def any_flag(self, place: Enum) -> Flag:
        return self.dice.choice([flag for flag in self.checker.flags if flag.place == place])


def assert_page(page: str, reply: bytes) -> None:
    assert reply.decode() == "".join(f"Line {line} of the page called {page}.\n" for line in range(1, 13))
