"""Plays the first game."""

from common.game import Rules, main

from . import clients
from .checker import FirstChecker
from .innocents import WEB_DOORS, FirstInnocents
from .thefts import CRASH, ROUTES

RULES = Rules(
    ports=clients.PORTS,
    checker=FirstChecker,
    innocents=FirstInnocents,
    routes=ROUTES,
    crash=CRASH,
    flags_per_round=50,
    requests_per_round=1000,
    busy_doors=(*WEB_DOORS, clients.STATIC, clients.VAULT, clients.REDIS),
    quiet_doors=(clients.SSH,),
    echo_doors={clients.FLASK: False, clients.PHP_BY_HTTPS: False, clients.NODE: True},
)

if __name__ == "__main__":
    main(RULES)
