"""The checker, which plants flags and fetches them again as their owner."""

import random
from dataclasses import dataclass
from enum import Enum, auto

import clients
from clients import Door, Host, Http, Ssh, Vault
from recording import Recording

ADDRESS = "127.0.0.9"


class Place(Enum):
    """Where a flag rests."""

    # A file of /srv/flags, which `reprise exec` writes from its input or from its arguments.
    FILE = auto()
    FILE_BY_ARGUMENT = auto()
    SQLITE = auto()
    REDIS = auto()
    POSTGRES_BY_PHP = auto()
    POSTGRES_BY_JAVA = auto()
    NODE_MEMORY = auto()
    UPLOAD = auto()
    VAULT = auto()
    BACKUP = auto()


@dataclass(frozen=True)
class Flag:
    text: str
    place: Place
    # Everybody knows a flag's ID, and only the checker knows its token.
    id: str
    token: str


@dataclass(frozen=True)
class Api:
    """How a web service stores a flag, and fetches it."""

    path: str
    doors: tuple[Door, ...]
    takes_json: bool = False


APIS = {
    Place.SQLITE: Api("/note", (clients.FLASK, clients.FLASK_BY_NGINX, clients.FLASK_BY_HTTPS)),
    Place.REDIS: Api("/session", (clients.FLASK_BY_HTTPS, clients.FLASK), takes_json=True),
    Place.POSTGRES_BY_PHP: Api("/order", (clients.PHP_BY_HTTPS, clients.PHP)),
    Place.POSTGRES_BY_JAVA: Api("/entry", (clients.JAVA,)),
    Place.NODE_MEMORY: Api("/memo", (clients.NODE, clients.NODE_BY_CADDY), takes_json=True),
    Place.UPLOAD: Api("/upload", (clients.JAVA,)),
}


def new_flag_text(dice: random.Random) -> str:
    return f"FLAG{{{dice.randbytes(16).hex()}}}"


class Checker:
    def __init__(self, recording: Recording, host: Host, dice: random.Random) -> None:
        self.recording = recording
        self.host = host
        self.dice = dice
        self.flags: list[Flag] = []

    def plant(self, place: Place) -> Flag:
        text = new_flag_text(self.dice)
        flag = Flag(text, place, id=f"f{len(self.flags):04}", token=self.dice.randbytes(8).hex())
        self.flags.append(flag)
        match place:
            case Place.FILE:
                self.recording.exec("dd", "status=none", f"of=/srv/flags/{flag.id}", stdin=f"{text}\n")
            case Place.FILE_BY_ARGUMENT:
                self.recording.exec("sh", "-c", f"echo '{text}' >/srv/flags/{flag.id}")
            case Place.VAULT:
                with Vault(self.host, clients.VAULT, ADDRESS) as vault:
                    assert vault.ask(f"PUT {flag.id} {flag.token} {text}") == b"stored"
            case Place.BACKUP:
                with Ssh(self.host, clients.SSH, ADDRESS) as ssh:
                    ssh.run(f"cat >{flag.id}", stdin=text)
            case _:
                api = APIS[place]
                with self._open(api) as http:
                    post = http.post_json if api.takes_json else http.post_form
                    assert post(api.path, {"id": flag.id, "token": flag.token, "body": text}) == b"stored"
        return flag

    def check(self, flag: Flag) -> None:
        match flag.place:
            case Place.FILE | Place.FILE_BY_ARGUMENT:
                # No service is meant to give these out.
                return
            case Place.VAULT:
                with Vault(self.host, clients.VAULT, ADDRESS) as vault:
                    found = vault.ask(f"GET {flag.id} {flag.token}")
            case Place.BACKUP:
                with Ssh(self.host, clients.SSH, ADDRESS) as ssh:
                    found = ssh.run(f"cat {flag.id}")
            case _:
                api = APIS[flag.place]
                with self._open(api) as http:
                    found = http.get(api.path, {"id": flag.id, "token": flag.token})
        assert found.decode() == flag.text, (flag, found)

    def _open(self, api: Api) -> Http:
        return Http(self.host, self.dice.choice(api.doors), ADDRESS)
