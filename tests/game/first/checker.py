"""The first game's flags, and where they rest."""

from enum import Enum, auto

from common.checker import ADDRESS, Api, Checker, Flag
from common.clients import Door

from . import clients
from .clients import Ssh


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


APIS: dict[Enum, Api] = {
    Place.SQLITE: Api("/note", (clients.FLASK, clients.FLASK_BY_NGINX, clients.FLASK_BY_HTTPS)),
    Place.REDIS: Api("/session", (clients.FLASK_BY_HTTPS, clients.FLASK), takes_json=True),
    Place.POSTGRES_BY_PHP: Api("/order", (clients.PHP_BY_HTTPS, clients.PHP)),
    Place.POSTGRES_BY_JAVA: Api("/entry", (clients.JAVA,)),
    Place.NODE_MEMORY: Api("/memo", (clients.NODE, clients.NODE_BY_CADDY), takes_json=True),
    Place.UPLOAD: Api("/upload", (clients.JAVA,)),
}
LINE_DOORS: dict[Enum, Door] = {Place.VAULT: clients.VAULT}


class FirstChecker(Checker):
    pattern = r"FLAG\{[0-9a-f]{32}\}"
    folder = "/srv/flags"
    apis = APIS
    line_doors = LINE_DOORS

    def new_text(self) -> str:
        return f"FLAG{{{self.dice.randbytes(16).hex()}}}"

    def store(self, flag: Flag) -> None:
        match flag.place:
            case Place.FILE_BY_ARGUMENT:
                self.recording.exec("sh", "-c", f"echo '{flag.text}' >{self.folder}/{flag.id}")
            case Place.BACKUP:
                with Ssh(self.host, clients.SSH, ADDRESS) as ssh:
                    ssh.run(f"cat >{flag.id}", stdin=flag.text)
            case _:
                super().store(flag)

    def fetch(self, flag: Flag) -> bytes | None:
        if flag.place != Place.BACKUP:
            return super().fetch(flag)
        with Ssh(self.host, clients.SSH, ADDRESS) as ssh:
            return ssh.run(f"cat {flag.id}")
