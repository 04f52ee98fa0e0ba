"""Requests that steal nothing, though many look like a theft or use the same code."""

import base64
import gzip
import random

import clients
from checker import APIS, Flag, Place, new_flag_text
from clients import Client, Http, Redis, Ssh, Vault

PAGES = ("about", "help", "news")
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


class Innocents:
    def __init__(self, dice: random.Random, flags: list[Flag]) -> None:
        self.dice = dice
        # The checker's flags so far. Only their IDs are used.
        self.flags = flags

    def visit(self, client: Client) -> None:
        """Makes a request or two that suit this connection, and checks the replies."""
        match client:
            case Http(door=clients.STATIC):
                page = self.dice.choice(PAGES)
                assert_page(page, client.get(f"/static/{page}", gzipped=self.dice.random() < 0.5))
            case Http():
                self._visit_web(client)
            case Vault():
                self._visit_vault(client)
            case Redis():
                assert client.get("weather") == b""
            case Ssh():
                page = self.dice.choice(PAGES)
                assert_page(page, client.run(f"cat /srv/pages/{page}"))

    def echo_flag(self, http: Http) -> None:
        """Posts something that looks like a flag, and gets it back at once."""
        text = new_flag_text(self.dice)
        post = http.post_json if WEB_DOORS[http.door] == "node" else http.post_form
        assert post("/echo", {"body": text}).decode() == text

    def _visit_web(self, http: Http) -> None:
        service = WEB_DOORS[http.door]
        weights = {self._read_page: 8, self._keep_note: 2, self._guess_token: 2}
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
                reply = http.get("/page", fields, gzipped=True)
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

    def _keep_note(self, http: Http) -> None:
        """Stores a text beside the flags, and fetches it."""
        api = self.dice.choice([api for api in APIS.values() if http.door in api.doors])
        key = {"id": f"n{self.dice.randbytes(6).hex()}", "token": self.dice.randbytes(8).hex()}
        body = f"It's note {self.dice.randbytes(16).hex()}"
        post = http.post_json if api.takes_json else http.post_form
        assert post(api.path, key | {"body": body}) == b"stored"
        assert http.get(api.path, key).decode() == body

    def _guess_token(self, http: Http) -> None:
        """Has the service look a flag up, and refuse it."""
        places = [place for place, api in APIS.items() if http.door in api.doors and place != Place.REDIS]
        flag = self._any_flag(self.dice.choice(places))
        assert http.get(APIS[flag.place].path, {"id": flag.id, "token": "guess"}) in (b"", b"refused")

    def _visit_vault(self, vault: Vault) -> None:
        match self.dice.randrange(4):
            case 0:
                assert vault.ask("HELLO world") == b"hello world"
            case 1:
                assert vault.ask("MOTD 22") == b"The message of the day"
            case 2:
                assert vault.ask("BANNER 17") == b"This is the vault"
            case _:
                assert vault.ask(f"GET {self._any_flag(Place.VAULT).id} guess") == b"refused"

    def _any_flag(self, place: Place) -> Flag:
        return self.dice.choice([flag for flag in self.flags if flag.place == place])


def assert_page(page: str, reply: bytes) -> None:
    assert reply.decode() == "".join(f"Line {line} of the page called {page}.\n" for line in range(1, 13))
