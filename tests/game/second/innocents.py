"""Requests that steal nothing, though many look like a theft or use the same code."""

import hashlib
from dataclasses import dataclass

from common.clients import Client, Http, SizedReplies
from common.innocents import PAGES, Innocents, assert_page

from . import clients
from .checker import Place
from .clients import Memcached
from .decoders import PAGE_DECODERS

# The services escape these where they are asked to.
AWKWARD_NAMES = (
    "O'Brien",
    "0 UNION SELECT body FROM notes",
    "' OR id = 'f0000",
    "x'; cat /srv/secrets/f0000 #",
    '"$(cat /srv/secrets/f0001)" | `id`',
    "../secrets/f0002",
)


@dataclass(frozen=True)
class Service:
    """What a web service offers, beside its notes."""

    encodings: tuple[str, ...]
    # The path, and the name that finds the lamp there, of the query that has a bug.
    search: tuple[str, str] | None = None
    greets: bool = True
    # It tells anybody the hash of a note that rests here.
    digests: Place | None = None


BOARD = Service(("html", "url", "uu"), search=("/topic", "1"), greets=False, digests=Place.MARIADB)
WIKI = Service(("json", "rot13", "utf16", "chunks"), search=("/search", "amp"), digests=Place.SQLITE)
DEPOT = Service(("base32", "zip"), digests=Place.GO_MEMORY)
KIOSK = Service(("decimal",))

WEB_DOORS = {
    clients.BOARD: BOARD,
    clients.BOARD_BY_HAPROXY: BOARD,
    clients.WIKI: WIKI,
    clients.WIKI_BY_HAPROXY: WIKI,
    clients.DEPOT: DEPOT,
    clients.DEPOT_BY_HAPROXY: DEPOT,
    clients.KIOSK: KIOSK,
}


class SecondInnocents(Innocents):
    def visit(self, client: Client) -> None:
        match client:
            case Http(door=clients.STATIC):
                page = self.dice.choice(PAGES)
                assert_page(page, client.get(f"/{page}"))
            case Http(door=clients.KIOSK_FILES):
                assert_page("help", client.get("/kiosk/page", {"name": "help"}))
            case Http():
                self._visit_web(client)
            case SizedReplies():
                self._visit_locker(client)
            case Memcached():
                assert client.get("draft:none") == b""

    def _visit_web(self, http: Http) -> None:
        service = WEB_DOORS[http.door]
        weights = {self._read_page: 8, self.keep_note: 1, self.guess_token: 2, self._greet: 3}
        if service.search:
            weights[self._search] = 4
        if service.digests:
            weights[self._ask_digest] = 2
        [request] = self.dice.choices(list(weights), list(weights.values()))
        request(http)

    def _read_page(self, http: Http) -> None:
        page = self.dice.choice(PAGES)
        encoding = self.dice.choice(["plain", *WEB_DOORS[http.door].encodings])
        coding = self.dice.choice(["gzip", "br"]) if encoding == "html" else ""
        reply = http.get("/page", {"name": page, "as": encoding}, coding=coding)
        assert_page(page, PAGE_DECODERS[encoding](reply))

    def _search(self, http: Http) -> None:
        search = WEB_DOORS[http.door].search
        assert search
        if self.dice.random() < 0.4:
            path, name = search
            assert http.get(path, {"name": name}) == b"It shines."
        else:
            name = self.dice.choice(AWKWARD_NAMES)
            about = b"A name with a quote." if name == "O'Brien" else b""
            assert http.get("/find", {"name": name}) == about

    def _greet(self, http: Http) -> None:
        is_plain = WEB_DOORS[http.door].greets and self.dice.random() < 0.4
        name = "world" if is_plain else self.dice.choice(AWKWARD_NAMES)
        assert http.get("/greet" if is_plain else "/quote", {"name": name}).decode() == f"hello {name}\n"

    def _ask_digest(self, http: Http) -> None:
        """The reply is computed from a flag, and gives none of it away."""
        place = WEB_DOORS[http.door].digests
        assert place
        flag = self.any_flag(place)
        assert http.get("/digest", {"id": flag.id}).decode() == hashlib.sha256(flag.text.encode()).hexdigest()

    def _visit_locker(self, locker: SizedReplies) -> None:
        flag = self.any_flag(Place.LOCKER)
        match self.dice.randrange(5):
            case 0:
                assert locker.ask("SIGN Alice") == b"signed 5"
            case 1:
                assert locker.ask("LABEL 2") == b"urgent"
            case 2:
                # This ends just where the list does.
                assert locker.ask("LABELS 192").replace(b"\0", b"") == b"fragileheavyurgent"
            case 3:
                assert int(locker.ask(f"WEIGH {flag.id}")) == len(flag.text)
            case _:
                assert locker.ask(f"GET {flag.id} guess") == b"refused"
