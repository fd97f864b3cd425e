"""gunicorn's threaded worker, with timeouts on its sockets.

gunicorn's `timeout` is only the worker's heartbeat. Each request is read from a blocking socket by the thread that
answers it, so without these timeouts a stalled client would hold that thread for ever.
"""

import errno
import select
import socket
import struct
import time
from contextlib import suppress
from typing import Any

from gunicorn.util import close_graceful
from gunicorn.workers.gthread import ThreadWorker

from recommender import limits


class ClientSocket(socket.socket):
    """Bounds the time that `recv` waits. Each byte extends it, so a slow but steady upload succeeds."""

    enqueued_at: float
    """When the current request was submitted to the thread pool, by `time.monotonic`."""
    _remaining_seconds: float

    def begin_request(self) -> None:
        self.enqueued_at, self._remaining_seconds = time.monotonic(), limits.SOCKET_TIMEOUT_SECONDS

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        if flags or self.gettimeout() is not None:  # The caller has bounded the wait.
            return super().recv(size, flags)
        try:
            data = super().recv(size, socket.MSG_DONTWAIT)
        except BlockingIOError:
            self._wait_until_readable()
            data = super().recv(size)
        extended_seconds = self._remaining_seconds + len(data) / limits.MIN_UPLOAD_BYTES_PER_SECOND
        self._remaining_seconds = min(extended_seconds, limits.SOCKET_TIMEOUT_SECONDS)
        return data

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        try:
            super().sendall(data, flags)
        except BlockingIOError:  # SO_SNDTIMEO has expired.
            raise _create_timeout_error() from None

    def _wait_until_readable(self) -> None:
        poller, started_at = select.poll(), time.monotonic()
        poller.register(self, select.POLLIN)
        is_readable = poller.poll(1000 * self._remaining_seconds)
        self._remaining_seconds = max(0, self._remaining_seconds - (time.monotonic() - started_at))
        if not is_readable:
            raise _create_timeout_error()


def _create_timeout_error() -> OSError:
    """gunicorn closes the connection on ECONNRESET, and logs a traceback for other errors."""
    return ConnectionResetError(errno.ECONNRESET, "The client exceeded the socket timeout")


class TimeoutWorker(ThreadWorker):  # type: ignore[misc]
    def enqueue_req(self, conn: Any) -> None:
        if not isinstance(conn.sock, ClientSocket):
            conn.sock = ClientSocket(fileno=conn.sock.detach())
            # Unlike `settimeout`, this outlasts gunicorn's `setblocking`, and bounds each write, not the whole reply.
            timeval = struct.pack("ll", limits.SOCKET_TIMEOUT_SECONDS, 0)
            conn.sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeval)
        conn.sock.begin_request()
        super().enqueue_req(conn)

    def handle(self, conn: Any) -> Any:
        is_kept_open = super().handle(conn)
        if not is_kept_open:
            # gunicorn's main thread would wait up to 2 s for the client to close, and accept nothing meanwhile.
            with suppress(OSError):
                close_graceful(conn.sock.dup())
                conn.sock.shutdown(socket.SHUT_RD)
        return is_kept_open
