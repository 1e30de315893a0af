"""One SOAP call. zeep builds the request from the server's WSDL, and lxml reads the reply.

zeep's own reader drops the ids of references on this schema.
"""

import base64
import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests
import tenacity
import zeep
from lxml import etree
from zeep import xsd

from bfsubmit.bfabric.credentials import Credentials
from bfsubmit.bfabric.errors import Fault, Rejected, Silence
from bfsubmit.bfabric.schema import without_replies
from bfsubmit.clock import Clock
from bfsubmit.conversion import unknown
from bfsubmit.errors import BfsubmitError, ConfigError, Refusal, Unavailable
from bfsubmit.files import private_folder, replace_file
from bfsubmit.masking import mask
from bfsubmit.text import plain_line
from bfsubmit.units import format_size

MAX_REPLY = 512 * 2**20
_CACHE_SECONDS = 86400
_CONNECT_SECONDS = 10
_HEADERS = {"Content-Type": "text/xml; charset=utf-8", "SOAPAction": '""'}


class Soap:
    def __init__(self, credentials: Credentials, cache: Path, timeout: float, clock: Clock) -> None:
        self._credentials = credentials
        self._cache = cache / credentials.instance
        self._timeout = timeout
        self._session = requests.Session()
        self._session.headers["User-Agent"] = "bfsubmit"
        # Another host cannot reach our loopback, whatever `http_proxy` says.
        local = urlsplit(credentials.base_url).hostname in ("localhost", "127.0.0.1", "::1")
        self._proxies = {"http": "", "https": ""} if local else {}
        self._endpoints: dict[str, zeep.Client] = {}
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable)
            & tenacity.retry_if_not_exception_type(Silence),
            stop=tenacity.stop_after_attempt(3),
            wait=tenacity.wait_exponential(0.1),
            sleep=clock.sleep,
            reraise=True,
        )

    def call(
        self, endpoint: str, operation: str, fields: Mapping[str, Any], *, repeatable: bool
    ) -> etree._Element:
        """The reply's `return` element. Only a `repeatable` call is ever sent twice."""
        login = {"login": self._credentials.login, "password": self._credentials.password}
        client = self._endpoint(endpoint)
        request = _complete({**fields, **login}, self.request_type(endpoint, operation), endpoint)
        body = etree.tostring(client.create_message(client.service, operation, request))
        return (
            self._retrying(self._post, endpoint, body) if repeatable else self._post(endpoint, body)
        )

    def request_type(self, endpoint: str, operation: str) -> Any:
        operations = self._endpoint(endpoint).service._binding.all()
        if operation not in operations:
            raise BfsubmitError(f"B-Fabric's {endpoint} endpoint has no {operation}.")
        return operations[operation].input.body.type.elements[0][1].type

    def close(self) -> None:
        self._session.close()

    def _post(self, endpoint: str, body: bytes) -> etree._Element:
        status, reply = self._fetch("POST", endpoint, body)
        result = reply.find("*/*/return")
        if (fault := reply.findtext("*/*/faultstring")) is not None:
            raise Fault(f"B-Fabric failed: {plain_line(fault)[:300]}")
        if status != 200 or result is None:
            raise Unavailable(f"{self._url(endpoint)} gave no SOAP reply (HTTP {status}).")
        report = result.findtext("errorreport")
        if not len(result) or (report or "").startswith("Invalid login"):
            raise ConfigError(
                f'B-Fabric refuses the login "{self._credentials.login}": '
                f"{report or 'It gave no reason.'} Check the web-service password and role."
            )
        # With a count, the query was sound. A read of one job is a write, which can clash.
        if report is not None and result.find("numberofpages") is not None:
            raise Fault(mask(f"B-Fabric failed: {report}"))
        if report is not None:
            raise Rejected(mask(f"B-Fabric refuses the {endpoint} request: {report}"))
        return result

    def _fetch(
        self, method: str, path: str, body: bytes | None = None
    ) -> tuple[int, etree._Element]:
        url, parser = self._url(path), etree.XMLParser(huge_tree=True, resolve_entities=False)
        timeouts = (min(_CONNECT_SECONDS, self._timeout), self._timeout)
        deadline, size = time.monotonic() + 10 * self._timeout, 0
        try:
            with self._session.request(
                method,
                url,
                data=body,
                headers=_HEADERS,
                timeout=timeouts,
                stream=True,
                allow_redirects=False,
                proxies=dict(self._proxies),
            ) as response:
                if (status := response.status_code) not in (200, 500):
                    moved = (
                        f", moved to {response.headers['Location']}" if response.is_redirect else ""
                    )
                    raise Unavailable(f"{url} answers HTTP {status}{moved}.")
                for chunk in response.iter_content(2**16):
                    size += len(chunk)
                    if max(size, int(response.headers.get("Content-Length", 0))) > MAX_REPLY:
                        raise Refusal(
                            f"B-Fabric's reply is over the limit of {format_size(MAX_REPLY)}."
                        )
                    if time.monotonic() > deadline:
                        raise requests.Timeout
                    parser.feed(chunk)
            return status, parser.close()
        except requests.ConnectTimeout:
            raise Silence(f"{url} took no connection in {timeouts[0]:g} s.") from None
        except requests.Timeout:
            raise Silence(f"{url} gave no answer in {self._timeout:g} s.") from None
        except requests.exceptions.SSLError as error:
            raise Unavailable(
                f"{url} cannot be trusted (REQUESTS_CA_BUNDLE names a CA): {error}"
            ) from None
        except requests.RequestException as error:
            raise Unavailable(f"{url} cannot be reached ({type(error).__name__}).") from None
        except OSError as error:  # requests raises it for a missing CA file
            raise Unavailable(f"{url} cannot be asked: {error}") from None
        except etree.XMLSyntaxError:
            raise Unavailable(f"{url} answers with something that is not XML.") from None

    def _url(self, path: str) -> str:
        return f"{self._credentials.base_url}/{path}"

    def _endpoint(self, endpoint: str) -> zeep.Client:
        if endpoint not in self._endpoints:
            if not endpoint.isalpha():
                raise BfsubmitError(f'"{endpoint}" is not the name of a B-Fabric endpoint.')
            self._endpoints[endpoint] = zeep.Client(
                self._url(f"{endpoint}?wsdl"), transport=_Documents(self, endpoint)
            )
        return self._endpoints[endpoint]

    def document(self, path: str) -> bytes:
        """A WSDL or schema, from the cache while that is fresh."""
        cached = self._cache / quote(path, safe="")
        with contextlib.suppress(OSError):
            if time.time() - cached.stat().st_mtime < _CACHE_SECONDS and (
                found := cached.read_bytes()
            ):
                return found
        _, root = self._retrying(self._fetch, "GET", path)
        if etree.QName(root).localname not in ("definitions", "schema"):
            raise Unavailable(f"{self._url(path)} is not a WSDL.")
        content: bytes = etree.tostring(root)
        with contextlib.suppress(OSError):
            private_folder(self._cache)
            replace_file(cached, content, sync=False)
        return content


class _Documents(zeep.Transport):
    """Loads from the configured address, whatever host the WSDL names."""

    def __init__(self, soap: Soap, endpoint: str) -> None:
        self._soap, self._name = soap, endpoint
        self._close_session = False

    def load(self, url: str) -> bytes:
        return without_replies(self._soap.document(f"{self._name}?{urlsplit(url).query}"))


def _complete(values: Mapping[str, Any], schema: Any, where: str) -> dict[str, Any]:
    """Refuse what zeep or the server would drop silently, and skip "required" fields."""
    elements = dict(schema.elements)
    complete: dict[str, Any] = dict.fromkeys(elements, xsd.SkipValue)
    for name, value in values.items():
        if name not in elements:
            raise BfsubmitError(f"{where}: {unknown('field', name, list(elements))}.")
        element = elements[name]
        items = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
        if None in items or (len(items) > 1 and not element.accepts_multiple):
            raise BfsubmitError(f'{where}: the field "{name}" cannot be {value!r}.')
        if items:
            sent = [_value(item, element.type, f"{where}.{name}") for item in items]
            complete[name] = sent if element.accepts_multiple else sent[0]
    return complete


def _value(value: Any, schema: Any, where: str) -> Any:
    if isinstance(value, Mapping):
        return _complete(value, schema, where)
    if isinstance(value, bytes):
        # zeep encodes a base64Binary field itself.
        return value if isinstance(schema, xsd.Base64Binary) else base64.b64encode(value).decode()
    if isinstance(value, bool):
        return value if isinstance(schema, xsd.Boolean) else str(value).lower()
    return value
