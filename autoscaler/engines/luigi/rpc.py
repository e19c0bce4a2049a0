"""Calls to `autoscaler luigid`. Luigi's own client is not used: it sleeps for a minute on any error."""

import json
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

from autoscaler.model.errors import AutoscalerError, BadInput, shown

DEFAULT_PORT = 8082
DEFAULT_ADDRESS = f"http://127.0.0.1:{DEFAULT_PORT}"
_TIMEOUT = 25.0


class NoAnswer(AutoscalerError):
    pass


def parse_address(written: object) -> str:
    text = written.strip() if isinstance(written, str) else ""
    if "@" in text:
        raise BadInput("a user name or password cannot be part of the address, as nodes' scripts would show it")
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        is_valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and len(text.split()) == 1
    except ValueError:
        is_valid = False
    if not is_valid:
        raise BadInput(f"expected an address such as {DEFAULT_ADDRESS}, got {shown(written)}")
    port = "" if "://" in text or url.port else f":{DEFAULT_PORT}"
    # People copy the address of the web page.
    return f"{url.scheme}://{url.netloc}{port}{url.path.partition('/static/visualiser')[0].rstrip('/')}"


def is_loopback(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    return host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.")


def call(address: str, method: str, **arguments: Any) -> Any:
    opener = build_opener(ProxyHandler({} if is_loopback(address) else None))
    body = urlencode({"data": json.dumps(arguments)}).encode()
    try:
        with opener.open(f"{address}/api/{method}", body, _TIMEOUT) as response:
            return json.load(response)["response"]
    except HTTPError as error:
        error.close()
        if error.code == 404:
            raise AutoscalerError(
                f"the server at {address} does not support per-worker resources: start `autoscaler luigid` in place of "
                "the stock luigid (it takes the same options and state file)"
            ) from None
        raise AutoscalerError(f"luigid at {address} answered {error.code} {error.reason}; see its log") from None
    except (OSError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise NoAnswer(f"no answer from {address} ({cause}); is `autoscaler luigid` running there?") from None
    except (ValueError, KeyError, TypeError):
        raise AutoscalerError(f"the server at {address} does not answer as luigid does") from None
