"""How a client undoes the encodings of the second game."""

import base64
import binascii
import codecs
import io
import json
import tarfile
import zipfile
from urllib.parse import unquote_to_bytes

from common.clients import Decoder


def from_html(reply: bytes) -> bytes:
    return reply.partition(b"<pre>")[2].partition(b"</pre>")[0]


def from_uu(reply: bytes) -> bytes:
    return b"".join(binascii.a2b_uu(line) for line in reply.splitlines())


def from_json(reply: bytes) -> bytes:
    return str(json.loads(reply)).encode()


def from_rot13(reply: bytes) -> bytes:
    return codecs.decode(reply.decode(), "rot13").encode()


def from_utf16(reply: bytes) -> bytes:
    return reply.decode("utf-16-le").encode()


def from_decimal(reply: bytes) -> bytes:
    return bytes(int(number) for number in reply.split())


def from_base32(reply: bytes) -> bytes:
    return base64.b32decode(reply.strip())


def from_zip(reply: bytes) -> bytes:
    return zipfile.ZipFile(io.BytesIO(reply)).read("page")


def from_tar(reply: bytes) -> bytes:
    with tarfile.open(fileobj=io.BytesIO(reply)) as archive:
        return b"".join(file.read() for member in archive if (file := archive.extractfile(member)))


# For each value of a page's field `as`.
PAGE_DECODERS: dict[str, Decoder] = {
    "plain": bytes,
    "base32": from_base32,
    "chunks": bytes,
    "decimal": from_decimal,
    "html": from_html,
    "json": from_json,
    "rot13": from_rot13,
    "url": unquote_to_bytes,
    "utf16": from_utf16,
    "uu": from_uu,
    "zip": from_zip,
}
