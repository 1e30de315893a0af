"""SOAP 1.1 over HTTP on loopback, and the ways in which that goes wrong."""

import contextlib
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal
from xml.sax.saxutils import escape

import attrs
from lxml import etree

from bfsubmit.testing.server import api, schema
from bfsubmit.testing.server.database import Database

NAMESPACE = "http://endpoint.server.webservice.bfabric.org/"
_ENVELOPE = (
    "<?xml version='1.0' encoding='UTF-8'?>"
    '<S:Envelope xmlns:S="http://schemas.xmlsoap.org/soap/envelope/"><S:Body>{}</S:Body></S:Envelope>'
)

Outage = Literal["error", "reset", "hang"]


@attrs.frozen
class Call:
    """One SOAP request."""

    endpoint: str
    operation: str
    xml: str = attrs.field(repr=False)
    time: float
    """When it had been carried out, in seconds since the epoch."""


@attrs.define
class Mishap:
    matching: str
    count: int
    lost: Outage | None = None
    answer: str | None = None


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, database: Database, password: str, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.database = database
        self.password = password
        self.port = self.server_address[1]
        self.calls: list[Call] = []
        self.mishaps: list[Mishap] = []
        self.latency = 0.0
        self.outage: Outage | None = None
        self.stopped = threading.Event()

    def server_bind(self) -> None:
        # The base class would look up the host's name.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self) -> None:
        self.stopped.set()
        with contextlib.suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port), 1).close()  # wakes the listener
        self.shutdown()
        self.server_close()

    def mishap_for(self, xml: str) -> Mishap | None:
        with self.database.lock:
            for mishap in self.mishaps:
                if mishap.count and mishap.matching in xml:
                    mishap.count -= 1
                    return mishap
        return None


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, format: str, *args: Any) -> None:
        """Tests stay quiet."""

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def finish(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().finish()

    def do_GET(self) -> None:
        if endpoint := self._admit():
            suffix = {"wsdl": "wsdl", "xsd=1": "xsd"}.get(self.path.partition("?")[2].lower())
            url = f"http://{self.headers['Host']}/bfabric"
            self._send(*(200, schema.document(endpoint, suffix, url)) if suffix else (404, b""))

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not (endpoint := self._admit()):
            return
        if self.headers.get_content_type() != "text/xml":
            self._send(415, b"")
            return
        xml = body.decode(errors="replace")
        mishap = self.server.mishap_for(xml)
        status, operation, content = self._dispatch(
            endpoint, body, mishap.answer if mishap else None
        )
        self.server.calls.append(Call(endpoint, operation, xml, time.time()))
        if mishap and mishap.lost:
            self._fail(mishap.lost)
        else:
            self._send(status, _ENVELOPE.format(content).encode())

    def _admit(self) -> str | None:
        """The endpoint, unless the request has been dealt with."""
        time.sleep(self.server.latency)
        endpoint = self.path.partition("?")[0].removeprefix("/bfabric/")
        if outage := "reset" if self.server.stopped.is_set() else self.server.outage:
            self._fail(outage)
        elif endpoint not in schema.ENDPOINTS:
            self._send(404, b"")
        else:
            return endpoint
        return None

    def _dispatch(self, endpoint: str, body: bytes, answer: str | None) -> tuple[int, str, str]:
        try:
            parser = etree.XMLParser(huge_tree=True, resolve_entities=False)
            call = etree.fromstring(body, parser).find("{*}Body/*")
        except etree.XMLSyntaxError as error:
            return 500, "", _fault("Server", f"javax.xml.bind.UnmarshalException\n{error}")
        tag = "" if call is None else str(call.tag)
        operation = tag.removeprefix(f"{{{NAMESPACE}}}")
        if call is None or operation == tag or operation not in schema.operations(endpoint):
            return 500, operation, _fault("Client", f"Cannot find dispatch method for {tag}")
        server, parameters = self.server, call.find("parameters")
        try:
            if answer is None and parameters is not None:
                answer = api.answer(
                    server.database, server.password, endpoint, operation, parameters
                )
        except Exception as error:
            return 500, operation, _fault("Server", str(error) or repr(error))
        name = f"ns2:{operation}Response"
        return (
            200,
            operation,
            f'<{name} xmlns:ns2="{NAMESPACE}"><return>{answer or ""}</return></{name}>',
        )

    def _fail(self, how: Outage) -> None:
        if how == "error":
            self._send(503, b"<html><body>Service Unavailable</body></html>")
            return
        if how == "hang":
            self.rfile.read(1)  # until the client gives up
        self.close_connection = True

    def _send(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/xml; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _fault(code: str, text: str) -> str:
    reason = f"<faultstring>{escape(text)}</faultstring>"
    start = '<S:Fault xmlns:ns4="http://www.w3.org/2003/05/soap-envelope">'
    return f"{start}<faultcode>S:{code}</faultcode>{reason}</S:Fault>"
