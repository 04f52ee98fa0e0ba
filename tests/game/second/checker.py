"""The second game's flags, and where they rest."""

import string
from enum import Enum, auto

from common.checker import Api, Checker
from common.clients import Door

from . import clients


class Place(Enum):
    """Where a flag rests."""

    # A file of /srv/secrets, which `reprise exec` writes.
    FILE = auto()
    MARIADB = auto()
    SQLITE = auto()
    MEMCACHED = auto()
    GO_MEMORY = auto()
    KIOSK = auto()
    LOCKER = auto()


APIS: dict[Enum, Api] = {
    Place.MARIADB: Api("/note", (clients.BOARD, clients.BOARD_BY_HAPROXY)),
    Place.SQLITE: Api("/note", (clients.WIKI, clients.WIKI_BY_HAPROXY)),
    Place.MEMCACHED: Api("/draft", (clients.WIKI, clients.WIKI_BY_HAPROXY), takes_json=True),
    Place.GO_MEMORY: Api("/note", (clients.DEPOT, clients.DEPOT_BY_HAPROXY), takes_json=True),
    Place.KIOSK: Api("/note", (clients.KIOSK,)),
}
LINE_DOORS: dict[Enum, Door] = {Place.LOCKER: clients.LOCKER_BY_STUNNEL}


class SecondChecker(Checker):
    pattern = "CTF_[A-Z0-9]{31}"
    folder = "/srv/secrets"
    apis = APIS
    line_doors = LINE_DOORS

    def new_text(self) -> str:
        return "CTF_" + "".join(self.dice.choices(string.ascii_uppercase + string.digits, k=31))
