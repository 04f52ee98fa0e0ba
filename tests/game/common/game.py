"""Plays a game against a prepared guest, and writes game.trace and truth.json.

In each round the checker plants flags, every route is used for a theft, and the rest is innocent traffic.
The seed decides all that is sent.
"""

import argparse
import itertools
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from .checker import ADDRESS, Checker, Flag
from .clients import Client, Door, Host, Http, SizedReplies
from .innocents import Innocents
from .recording import Recording
from .routes import Bug, Crash, Route

TEAMS = ("127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.5")


@dataclass(frozen=True)
class Rules:
    """What sets one game apart from another."""

    ports: tuple[int, ...]
    checker: type[Checker]
    innocents: type[Innocents]
    routes: Sequence[Route[Any]]
    crash: Crash
    flags_per_round: int
    # The least innocent requests in a round.
    requests_per_round: int
    # Innocent visits go to these between the thefts.
    busy_doors: tuple[Door, ...]
    # Each of these gets one visit in a round.
    quiet_doors: tuple[Door, ...]
    # Each of these echoes a flag in a round. It is posted as JSON to those that map to True.
    echo_doors: dict[Door, bool]


class Game:
    def __init__(self, rules: Rules, recording: Recording, keys: Path, seed: int) -> None:
        self.rules = rules
        self.dice = random.Random(seed)
        self.host = Host(recording.ports, keys)
        self.checker = rules.checker(recording, self.host, self.dice)
        self.innocents = rules.innocents(self.dice, self.checker)
        self.thieves = itertools.cycle(TEAMS)
        self.thefts: list[dict[str, object]] = []
        self.crashes: list[dict[str, object]] = []
        self.hostile_requests = 0

    def play_round(self, innocent_requests: int) -> None:
        rules = self.rules
        began = self.innocent_requests()
        targets = [
            (route, [self.checker.plant(route.place) for _ in range(route.flags)]) for route in rules.routes
        ]
        # These are never stolen, and lie beside those that are.
        spare = rules.flags_per_round - sum(route.flags for route in rules.routes)
        for place in itertools.islice(itertools.cycle([*self.checker.apis, *self.checker.line_doors]), spare):
            self.checker.plant(place)

        # A second team repeats one theft, of the same flag.
        targets.append(self.dice.choice(targets))
        self.dice.shuffle(targets)
        for done, (route, flags) in enumerate(targets, 1):
            self.steal(route, flags)
            while self.innocent_requests() - began < innocent_requests * done / len(targets):
                self.visit(self.dice.choice(rules.busy_doors), self.dice.randint(1, 12))

        self.crash()
        for door in rules.quiet_doors:
            self.visit(door, 2)
        for door, as_json in rules.echo_doors.items():
            with Http(self.host, door, self.dice.choice(TEAMS)) as http:
                self.innocents.echo_flag(http, as_json=as_json)
        for flag in self.checker.flags[-rules.flags_per_round :]:
            self.checker.check(flag)

    def innocent_requests(self) -> int:
        return self.host.requests - self.hostile_requests

    def visit(self, door: Door, times: int) -> None:
        with door.connect(self.host, self.dice.choice(TEAMS)) as client:
            for _ in range(times):
                self.innocents.visit(client)

    def steal(self, route: Route[Any], flags: list[Flag]) -> None:
        """Steals between innocent requests on the same connection."""
        with route.door.connect(self.host, next(self.thieves)) as client:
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
        crash = self.rules.crash
        with SizedReplies(self.host, crash.door, next(self.thieves)) as client:
            client.crash(crash.line)
            self.hostile_requests += 1
            self.crashes.append(truth(crash.name, crash.bug, client))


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


def main(rules: Rules) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reprise", type=Path, required=True, help="the program that records")
    parser.add_argument("--guest", required=True, help="the prepared guest's name")
    parser.add_argument("--keys", type=Path, required=True, help="the folder with tls.crt and any ssh_key")
    parser.add_argument("--output", type=Path, required=True, help="the folder for the trace and the truth")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument(
        "--requests",
        type=int,
        default=rules.requests_per_round,
        help="the least innocent requests in a round",
    )
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    with Recording(options.reprise, options.guest, options.output / "game.trace", rules.ports) as recording:
        game = Game(rules, recording, options.keys, options.seed)
        for _ in range(options.rounds):
            game.play_round(options.requests)

    whole_truth = {
        "options": [
            *("--flag-pattern", game.checker.pattern),
            *("--flag", f"{game.checker.folder}/*"),
            *("--checker", ADDRESS),
        ],
        "flags": len(game.checker.flags),
        "innocent_requests": game.innocent_requests(),
        "thefts": game.thefts,
        "crashes": game.crashes,
    }
    (options.output / "truth.json").write_text(json.dumps(whole_truth, indent=1) + "\n")
