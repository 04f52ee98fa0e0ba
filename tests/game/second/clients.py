"""The second game's doors, and the client that only it needs."""

from common.clients import Door, Lines, SizedReplies


class Memcached(Lines):
    def get(self, key: str) -> bytes:
        # The marker is a second key, which has no value.
        self.send(f"get {key} {self.next_marker()}\r")
        return b"".join(iter(self._line, b"END\r\n"))

    def _line(self) -> bytes:
        line = self.replies.readline()
        assert line, "memcached closed the connection"
        return line


BOARD = Door(80, "/board")
BOARD_BY_HAPROXY = Door(443, "/board", tls=True)
STATIC = Door(80)
WIKI = Door(4567)
WIKI_BY_HAPROXY = Door(443, tls=True)
DEPOT = Door(8000)
DEPOT_BY_HAPROXY = Door(443, "/depot", tls=True)
KIOSK = Door(8081, "/kiosk")
KIOSK_FILES = Door(8081)
LOCKER = Door(7000, kind=SizedReplies)
LOCKER_BY_STUNNEL = Door(7443, tls=True, kind=SizedReplies)
MEMCACHED = Door(11211, kind=Memcached)

PORTS = (80, 443, 4567, 7000, 7443, 8000, 8081, 11211)
