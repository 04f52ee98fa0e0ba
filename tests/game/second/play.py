"""Plays the second game."""

from common.game import Rules, main

from . import clients
from .checker import SecondChecker
from .innocents import WEB_DOORS, SecondInnocents
from .thefts import CRASH, ROUTES

RULES = Rules(
    ports=clients.PORTS,
    checker=SecondChecker,
    innocents=SecondInnocents,
    routes=ROUTES,
    crash=CRASH,
    flags_per_round=45,
    requests_per_round=350,
    busy_doors=(*WEB_DOORS, clients.STATIC, clients.LOCKER, clients.LOCKER_BY_STUNNEL),
    quiet_doors=(clients.MEMCACHED,),
    echo_doors={
        clients.BOARD: False,
        clients.KIOSK: False,
        clients.DEPOT: False,
        clients.WIKI_BY_HAPROXY: True,
    },
)

if __name__ == "__main__":
    main(RULES)
