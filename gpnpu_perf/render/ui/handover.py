"""Serving one file to the Perfetto UI, on loopback only."""

import json
import os
import re
import secrets
import socketserver
import sys
import tempfile
import threading
import time
import webbrowser
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from string import Template
from urllib.parse import quote, urlencode, urlsplit

from gpnpu_perf.analysis.landing import Landing
from gpnpu_perf.common.errors import GpnpuError, notify
from gpnpu_perf.common.files import open_input
from gpnpu_perf.common.progress import without_progress
from gpnpu_perf.render.ui.commands import timeline_to_serve, url_parameters
from gpnpu_perf.trace import writing

HOST = "127.0.0.1"
UI_PORT = 9001  # the only local port from which ui.perfetto.dev may fetch
_POLL_SECONDS = 0.1
_PIECE_BYTES = 1 << 20


def origin_of(ui: str) -> str:
    """As a browser spells it in an Origin header."""
    with suppress(ValueError):
        parts = urlsplit(ui)
        usual = {"http": 80, "https": 443}.get(parts.scheme)
        if usual and parts.hostname and re.fullmatch(r"[!-~]+", ui) and "@" not in parts.netloc:
            host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
            port = "" if parts.port in (None, usual) else f":{parts.port}"
            return f"{parts.scheme}://{host}{port}"
    raise GpnpuError(
        f"'{ui}' is not the address of a Perfetto UI. Write it as in https://ui.perfetto.dev."
    )


def address_in(ui: str, route: str, parameters: dict[str, str]) -> str:
    base = ui.partition("#")[0]
    base += "" if urlsplit(base).path or "?" in base else "/"
    return f"{base}#!/{route}?{urlencode(parameters, safe=':/', quote_via=quote)}"


class Handover(socketserver.ThreadingTCPServer):
    """`link` opens the trace in the UI. `short_link` is a local page that leads to the same place.

    Where the UI's own port is taken, both are that page, which frames the UI and posts the bytes.
    """

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there, it would share a port that is in use
    timeout = _POLL_SECONDS

    def __init__(self, file: Path, name: str, ui: str, parameters: dict[str, str]) -> None:
        self.file, self.origin, self.delivered = file, origin_of(ui), threading.Event()
        try:
            super().__init__((HOST, UI_PORT), _Handler)
        except OSError:
            try:
                super().__init__((HOST, 0), _Handler)
            except OSError as error:
                raise GpnpuError(
                    f"cannot listen on {HOST} ({error.strerror}). Drag the trace into {ui} "
                    "instead, after `gpnpu-perf convert` if it is an XSpace."
                ) from None
        self.failure: GpnpuError | None = None
        self.last_sign_of_life = time.monotonic()
        self.port = self.server_address[1]
        # Any program or page on this computer can reach the port, but cannot guess the path.
        self.folder = f"/{secrets.token_urlsafe(12)}/"
        self.name = re.sub(r"[^A-Za-z0-9_.-]", "_", name).lstrip(".") or "trace"
        here = f"http://{HOST}:{self.port}{self.folder}"
        is_direct = self.port == UI_PORT
        route = "" if is_direct else "viewer"
        parameters = {"url": here + self.name} | parameters if is_direct else parameters
        address = address_in(ui, route, parameters)
        self.link, self.short_link = address if is_direct else here, here
        settings = json.dumps({"ui": address, "name": self.name, "isDirect": is_direct})
        template = Template(Path(__file__).with_suffix(".html").read_text("utf-8"))
        self.page = template.substitute(settings=settings.replace("<", "\\u003c")).encode()

    def serve_until_delivered(self, patience: float | None) -> None:
        """Gives up after `patience` seconds in which no browser takes a byte of the trace."""
        while not self.delivered.is_set():
            if self.failure is not None:
                raise self.failure
            if patience and time.monotonic() - self.last_sign_of_life > patience:
                raise GpnpuError(
                    f"no browser fetched the trace in {patience:g} s. Open the link sooner, or "
                    "raise --timeout. With no browser here, `convert` writes a file to drag into "
                    "the UI."
                )
            self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    server: Handover

    def handle(self) -> None:
        with suppress(ConnectionError):  # a tab that was closed can be opened again
            super().handle()

    def do_GET(self) -> None:
        server = self.server
        if self.path == server.folder:
            self._begin("text/html; charset=utf-8", len(server.page))
            self.wfile.write(server.page)
        elif self.path == server.folder + server.name:
            self._send_trace()
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_OPTIONS(self) -> None:
        """Chrome asks before it lets a public site reach loopback."""
        if self.path == self.server.folder + self.server.name:
            self._begin("text/plain", 0)
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not news to the user."""

    def _send_trace(self) -> None:
        server = self.server
        try:
            with open_input(server.file) as file:
                self._begin("application/octet-stream", os.fstat(file.fileno()).st_size)
                while piece := file.read(_PIECE_BYTES):
                    self.wfile.write(piece)
                    server.last_sign_of_life = time.monotonic()
        except GpnpuError as error:  # the file was removed meanwhile
            server.failure = error
        else:
            server.delivered.set()

    def _begin(self, kind: str, length: int) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(length))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Access-Control-Allow-Origin", self.server.origin)
        self.send_header("Access-Control-Allow-Private-Network", "true")
        self.end_headers()


def show_in_ui(landing: Landing, ui: str, *, browser: bool, timeout: float | None) -> None:
    """The original file is served if the UI can read all of it, and otherwise a conversion."""
    timeline = timeline_to_serve(landing)
    # Windows cannot delete the file while an interrupted download still has it open.
    with tempfile.TemporaryDirectory(prefix="gpnpu-perf-", ignore_cleanup_errors=True) as folder:
        file, name = timeline.loadable_file, Path(timeline.name).name
        if file is None:
            file, name = Path(folder) / "trace.pb", f"{name.removesuffix('.pb')}.pb"
            writing.write_trace(timeline, file)
        with Handover(file, name, ui, url_parameters(landing)) as server, without_progress():
            if server.port != UI_PORT:
                notify(f"port {UI_PORT} is taken, so a local page passes the trace to the UI")
            # The full link holds the startup commands, and would fill a terminal.
            print(server.short_link if sys.stdout.isatty() else server.link, flush=True)
            hint = (
                "open that link in a browser on this computer, or forward its port with "
                f"`ssh -L {server.port}:127.0.0.1:{server.port}`. Ctrl-C gives up"
            )
            if browser and _has_desktop():
                # Some browsers' commands return only when their window closes.
                launch = threading.Thread(
                    target=_launch, args=(server.short_link, hint), daemon=True
                )
                launch.start()
            else:
                notify(hint)
            server.serve_until_delivered(timeout)


def _has_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser, which cannot show the UI."""
    signs = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform in ("darwin", "win32") or any(os.environ.get(sign) for sign in signs)


def _launch(link: str, hint: str) -> None:
    with suppress(webbrowser.Error):
        if webbrowser.open(link):
            return
    notify(hint)
