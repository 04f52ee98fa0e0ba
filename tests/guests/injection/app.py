"""A web service in which every route gives a flag away. Some let input become syntax. A form is echoed."""

import base64
import os
import shlex
import sqlite3
import subprocess
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

DATABASE = "/srv/notes.db"
FLAG = "/srv/flag"
ALL_NOTES = "SELECT body FROM notes WHERE title <> "


def note(name: str) -> bytes:
    with open(os.path.join("/srv/notes", name), "rb") as file:
        return file.read()


def shell(command: str) -> bytes:
    return subprocess.run(command, shell=True, stdout=subprocess.PIPE).stdout


def run(*words: str) -> bytes:
    return subprocess.run(words, stdout=subprocess.PIPE).stdout


def query(statement: str, *values: str) -> bytes:
    rows = sqlite3.connect(DATABASE).execute(statement, values)
    return repr(rows.fetchall()).encode()


def doubled(text: str) -> str:
    return text.replace("'", "''")


ROUTES: dict[str, Callable[[str], bytes]] = {
    "/note": lambda text: note(text),
    "/packed": lambda text: note(base64.b64decode(text).decode()),
    "/flag": lambda text: note(FLAG),
    "/echo": lambda text: shell(f"echo {text}"),
    "/say": lambda text: shell(f'echo "{text}"'),
    "/wrapped": lambda text: run("timeout", "60", "sh", "-c", f"echo '{text}'"),
    "/tool": lambda text: run(text, FLAG),
    "/cat": lambda text: shell(f"cat /srv/notes/{shlex.quote(text)}"),
    "/quoted": lambda text: shell(f"echo {shlex.quote(text)}; cat {FLAG}"),
    "/aside": lambda text: shell(f"echo {text}") + note(FLAG),
    "/title": lambda text: query(f"SELECT body FROM notes WHERE title = '{text}'"),
    "/id": lambda text: query(f"SELECT body FROM notes WHERE rowid = {text}"),
    "/escaped": lambda text: query(f"{ALL_NOTES} '{doubled(text)}'"),
    "/bound": lambda text: query(f"{ALL_NOTES} ?", text),
    "/count": lambda text: query(f"SELECT '{text}'") + note(FLAG),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        self.answer(ROUTES[url.path](parse_qs(url.query)["q"][0]))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(parse_qs(body.decode())["q"][0].encode())

    def answer(self, body: bytes) -> None:
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(body)


HTTPServer(("", 80), Handler).serve_forever()
