"""Serves a running job's page, read-only, to those on this machine who know its secret address."""

import json
import re
import secrets
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from mapfold.errors import UsageError
from mapfold.eventlog import Entry, JobStarted
from mapfold.report import job_page
from mapfold.report.history import History

# Another name would be a web site's, made to point here. Any port will do, as an SSH tunnel may change it.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.I | re.A)
_STATE_PATH = re.compile(r"state\?since=([0-9]{1,15})")
_LAST_CALL = 1.5  # seconds in which an open page is sure to ask again


class LivePage(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise UsageError(f"ui cannot listen on port {port}: {error.strerror}; choose another") from None
        self.secret_path = f"/{secrets.token_hex(24)}/"
        self.address = f"http://127.0.0.1:{self.server_address[1]}{self.secret_path}"
        self.last_asked = -_LAST_CALL
        self.end_seen = threading.Event()
        self._history: History | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), name="mapfold-ui", daemon=True).start()

    def add(self, at: float, entry: Entry) -> None:
        with self._lock:
            if self._history:
                self._history.add(at, entry)
            elif isinstance(entry, JobStarted):
                self._history = History(entry)

    def state(self, since: int) -> Any:
        with self._lock:
            return self._history and job_page.state(self._history, since)

    def close(self) -> None:
        """Stop, once a page that is open has had its chance to see the end."""
        try:
            self.end_seen.wait(self.last_asked + _LAST_CALL - time.monotonic())
        finally:
            self.shutdown()
            self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: LivePage
    timeout = 10

    def handle(self) -> None:
        with suppress(OSError):  # the browser went away
            super().handle()

    def parse_request(self) -> bool:
        """Every request passes through here, whatever its method."""
        if not super().parse_request():
            return False
        hosts, secret = self.headers.get_all("Host", []), self.server.secret_path
        knows_secret = secrets.compare_digest(self.path[: len(secret)].encode(), secret.encode())
        if knows_secret and len(hosts) == 1 and _OWN_HOST.fullmatch(hosts[0]):
            return True
        self.send_error(HTTPStatus.FORBIDDEN, explain="Open the whole address that the job printed")
        return False

    def do_GET(self) -> None:
        path = self.path.removeprefix(self.server.secret_path)
        update = _STATE_PATH.fullmatch(path)
        if path and not update:
            self.send_error(HTTPStatus.NOT_FOUND)
        elif not (state := self.server.state(int(update[1]) if update else 0)):
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain="The job is starting. Try again")
        else:
            if update:
                self._send("application/json", json.dumps(state))
            else:
                self._send("text/html; charset=utf-8", job_page.render(state, live=True))
            self.server.last_asked = time.monotonic()
            if state["outcome"]:
                self.server.end_seen.set()

    def _send(self, content_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Referrer-Policy", "no-referrer")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("X-Frame-Options", "DENY")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Stderr belongs to the job."""
