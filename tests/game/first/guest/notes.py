"""A Flask service with planted bugs. It keeps notes in SQLite and sessions in redis."""

import base64
import gzip
import shlex
import sqlite3
import subprocess
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from flask import Flask, Response, abort, request, send_file
from redis import Redis

ENCODINGS: dict[str, Callable[[bytes], bytes]] = {
    "plain": bytes,
    "base64": base64.b64encode,
    "gzip": gzip.compress,
    "xor": lambda data: bytes(byte ^ 0x5A for byte in data),
}

app = Flask(__name__)
sessions = Redis()


def query(statement: str, *values: str) -> str:
    with closing(sqlite3.connect("/srv/data/notes.db")) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        return "\n".join(row[0] for row in database.execute(statement, values))


def shell(command: str) -> bytes:
    return subprocess.run(command, shell=True, capture_output=True, check=False).stdout


def text(body: str | bytes) -> Response:
    return Response(body, mimetype="text/plain")


@app.post("/note")
def store_note() -> Response:
    form = request.form
    query("INSERT INTO secrets VALUES (?, ?, ?)", form["id"], form["token"], form["body"])
    return text("stored")


@app.get("/note")
def fetch_note() -> Response:
    args = request.args
    return text(query("SELECT body FROM secrets WHERE id = ? AND token = ?", args["id"], args["token"]))


@app.post("/session")
def store_session() -> Response:
    session = request.get_json()
    sessions.mset({f"token:{session['id']}": session["token"], f"body:{session['id']}": session["body"]})
    return text("stored")


@app.get("/session")
def fetch_session() -> Response:
    token = sessions.get(f"token:{request.args['id']}")
    # Planted bug: every token starts with the empty one.
    if not isinstance(token, bytes) or not token.startswith(request.args["token"].encode()):
        abort(403)
    body = sessions.get(f"body:{request.args['id']}")
    return text(body if isinstance(body, bytes) else b"")


@app.get("/search")
def search() -> Response:
    # Planted bug: SQL injection.
    return text(query(f"SELECT description FROM items WHERE name = '{request.args['name']}'"))


@app.get("/find")
def find() -> Response:
    name = request.args["name"].replace("'", "''")
    return text(query(f"SELECT description FROM items WHERE name = '{name}'"))


@app.get("/page")
def page() -> Response:
    # Planted bug: path traversal.
    contents = Path("/srv/pages", request.args["name"]).read_bytes()
    return text(ENCODINGS[request.args.get("as", "plain")](contents))


@app.get("/download")
def download() -> Response:
    # Planted bug: path traversal.
    return send_file(f"/srv/pages/{request.args['name']}")


@app.get("/public/<name>")
def public(name: str) -> Response:
    return text(Path("/srv/public", name).read_bytes())


@app.get("/greet")
def greet() -> Response:
    # Planted bug: command injection.
    return text(shell(f"echo hello {request.args['name']}"))


@app.get("/quote")
def quote() -> Response:
    return text(shell(f"echo hello {shlex.quote(request.args['name'])}"))


@app.post("/echo")
def echo() -> Response:
    return text(request.form["body"])


query("CREATE TABLE secrets (id TEXT PRIMARY KEY, token TEXT, body TEXT)")
query("CREATE TABLE items (name TEXT, description TEXT)")
query("INSERT INTO items VALUES ('lamp', 'It shines.'), ('rope', 'It holds.')")
query("INSERT INTO items VALUES (?, 'A name with a quote.')", "O'Brien")
