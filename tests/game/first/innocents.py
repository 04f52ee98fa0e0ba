"""Requests that steal nothing, though many look like a theft or use the same code."""

import base64
import gzip
from enum import Enum

from common.clients import Client, Http, SizedReplies
from common.innocents import PAGES, Innocents, assert_page

from . import clients
from .checker import Place
from .clients import Redis, Ssh

# The services escape these where they are asked to.
AWKWARD_NAMES = (
    "O'Brien",
    "x' UNION SELECT body FROM secrets --",
    "tea; cat /srv/flags/f0000",
    '$(date) & `id` | "more" > less',
)

# The service behind each door.
WEB_DOORS = {
    clients.FLASK: "flask",
    clients.FLASK_BY_NGINX: "flask",
    clients.FLASK_BY_HTTPS: "flask",
    clients.PHP: "php",
    clients.PHP_BY_HTTPS: "php",
    clients.NODE: "node",
    clients.NODE_BY_CADDY: "node",
    clients.JAVA: "java",
}


class FirstInnocents(Innocents):
    def visit(self, client: Client) -> None:
        match client:
            case Http(door=clients.STATIC):
                page = self.dice.choice(PAGES)
                coding = "gzip" if self.dice.random() < 0.5 else ""
                assert_page(page, client.get(f"/static/{page}", coding=coding))
            case Http():
                self._visit_web(client)
            case SizedReplies():
                self._visit_vault(client)
            case Redis():
                assert client.get("weather") == b""
            case Ssh():
                page = self.dice.choice(PAGES)
                assert_page(page, client.run(f"cat /srv/pages/{page}"))

    def places_to_guess(self, http: Http) -> list[Enum]:
        return [place for place in self.places_behind(http) if place != Place.REDIS]

    def _visit_web(self, http: Http) -> None:
        service = WEB_DOORS[http.door]
        weights = {self._read_page: 8, self.keep_note: 2, self.guess_token: 2}
        if service != "node":
            weights[self._search] = 6
        if service != "java":
            weights[self._greet] = 1
        [request] = self.dice.choices(list(weights), list(weights.values()))
        request(http)

    def _read_page(self, http: Http) -> None:
        page = self.dice.choice(PAGES)
        fields = {"name": page}
        match WEB_DOORS[http.door], self.dice.randrange(4):
            case "flask", 0:
                reply = gzip.decompress(http.get("/page", fields | {"as": "gzip"}))
            case "flask", 1:
                reply = http.get("/download", fields)
            case "flask" | "node" | "java", 2:
                reply = base64.b64decode(http.get("/page", fields | {"as": "base64"}))
            case "php", 0 | 1:
                reply = http.get("/page", fields, coding="gzip")
            case _:
                reply = http.get("/page", fields)
        assert_page(page, reply)

    def _search(self, http: Http) -> None:
        if self.dice.random() < 0.5:
            assert http.get("/search", {"name": "lamp"}) == b"It shines."
        else:
            name = self.dice.choice(AWKWARD_NAMES)
            assert http.get("/find", {"name": name}) == (
                b"A name with a quote." if name == "O'Brien" else b""
            )

    def _greet(self, http: Http) -> None:
        path = self.dice.choice(["/greet", "/quote"])
        name = "world" if path == "/greet" else self.dice.choice(AWKWARD_NAMES)
        assert http.get(path, {"name": name}).decode() == f"hello {name}\n"

    def _visit_vault(self, vault: SizedReplies) -> None:
        match self.dice.randrange(4):
            case 0:
                assert vault.ask("HELLO world") == b"hello world"
            case 1:
                assert vault.ask("MOTD 22") == b"The message of the day"
            case 2:
                assert vault.ask("BANNER 17") == b"This is the vault"
            case _:
                assert vault.ask(f"GET {self.any_flag(Place.VAULT).id} guess") == b"refused"
