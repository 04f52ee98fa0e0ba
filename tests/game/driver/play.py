"""Plays the game against a prepared guest, and writes game.trace and truth.json.

In each round the checker plants flags, every route is used for a theft, and the rest is innocent traffic.
The seed decides all that is sent.
"""

import argparse
import itertools
import json
import random
from functools import partial
from pathlib import Path
from typing import Any

import checker
import clients
import thefts
from checker import APIS, Checker, Flag, Place
from clients import Client, Door, Host, Http, Vault
from innocents import WEB_DOORS, Innocents
from recording import Recording
from thefts import ROUTES, Bug, Route

TEAMS = ("127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.5")
FLAGS_PER_ROUND = 50
BUSY_DOORS = (*WEB_DOORS, clients.STATIC, clients.VAULT, clients.REDIS)
ECHO_DOORS = (clients.FLASK, clients.PHP_BY_HTTPS, clients.NODE)


class Game:
    def __init__(self, recording: Recording, keys: Path, seed: int) -> None:
        self.dice = random.Random(seed)
        self.host = Host(recording.ports, keys)
        self.checker = Checker(recording, self.host, self.dice)
        self.innocents = Innocents(self.dice, self.checker.flags)
        self.thieves = itertools.cycle(TEAMS)
        self.thefts: list[dict[str, object]] = []
        self.crashes: list[dict[str, object]] = []
        self.hostile_requests = 0

    def play_round(self, innocent_requests: int) -> None:
        began = self.innocent_requests()
        targets = [(route, [self.checker.plant(route.place) for _ in range(route.flags)]) for route in ROUTES]
        # These are never stolen, and lie beside those that are.
        spare = FLAGS_PER_ROUND - sum(route.flags for route in ROUTES)
        for place in itertools.islice(itertools.cycle([*APIS, Place.VAULT]), spare):
            self.checker.plant(place)

        # A second team repeats one theft, of the same flag.
        targets.append(self.dice.choice(targets))
        self.dice.shuffle(targets)
        for done, (route, flags) in enumerate(targets, 1):
            self.steal(route, flags)
            while self.innocent_requests() - began < innocent_requests * done / len(targets):
                self.visit(self.dice.choice(BUSY_DOORS), self.dice.randint(1, 12))

        self.crash()
        self.visit(clients.SSH, 2)
        for door in ECHO_DOORS:
            with Http(self.host, door, self.dice.choice(TEAMS)) as http:
                self.innocents.echo_flag(http)
        for flag in self.checker.flags[-FLAGS_PER_ROUND:]:
            self.checker.check(flag)

    def innocent_requests(self) -> int:
        return self.host.requests - self.hostile_requests

    def visit(self, door: Door, times: int) -> None:
        with clients.connect(self.host, door, self.dice.choice(TEAMS)) as client:
            for _ in range(times):
                self.innocents.visit(client)

    def steal(self, route: Route[Any], flags: list[Flag]) -> None:
        """Steals between innocent requests on the same connection."""
        with clients.connect(self.host, route.door, next(self.thieves)) as client:
            self.innocents.visit(client)
            if isinstance(client, Http) and self.dice.random() < 0.5:
                # Another client is served while the thief's request is on its way.
                client.interruption = partial(self.visit, route.door, 1)
            before = client.requests
            loot = route.steal(client, flags)
            self.hostile_requests += client.requests - before

            stolen = [flag for flag in self.checker.flags if flag.text.encode() in loot]
            assert stolen == flags, f"{route.name} wanted {flags}, and got {loot!r}"
            self.thefts += [truth(route.name, route.bug, client) | {"flag": flag.text} for flag in flags]
            self.innocents.visit(client)
            self.innocents.visit(client)

    def crash(self) -> None:
        with Vault(self.host, clients.VAULT, next(self.thieves)) as vault:
            thefts.crash(vault)
            self.hostile_requests += 1
            self.crashes.append(truth("vault-crash", thefts.VAULT_OVERFLOW, vault))


def truth(route: str, bug: Bug, client: Client) -> dict[str, object]:
    """What is to be found about the client's last request."""
    return {
        "route": route,
        "client": client.name,
        "port": client.door.port,
        "marker": client.marker if client.door.readable else None,
        "flaw": bug.flaw,
        "programs": bug.programs,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reprise", type=Path, required=True, help="the program that records")
    parser.add_argument("--guest", required=True, help="the prepared guest's name")
    parser.add_argument("--keys", type=Path, required=True, help="the folder with tls.crt and ssh_key")
    parser.add_argument("--output", type=Path, required=True, help="the folder for the trace and the truth")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--requests", type=int, default=1000, help="the least innocent requests in a round")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    with Recording(options.reprise, options.guest, options.output / "game.trace") as recording:
        game = Game(recording, options.keys, options.seed)
        for _ in range(options.rounds):
            game.play_round(options.requests)

    whole_truth = {
        "options": [
            *("--flag-pattern", r"FLAG\{[0-9a-f]{32}\}"),
            *("--flag", "/srv/flags/*"),
            *("--checker", checker.ADDRESS),
        ],
        "flags": len(game.checker.flags),
        "innocent_requests": game.innocent_requests(),
        "thefts": game.thefts,
        "crashes": game.crashes,
    }
    (options.output / "truth.json").write_text(json.dumps(whole_truth, indent=1) + "\n")


if __name__ == "__main__":
    main()
