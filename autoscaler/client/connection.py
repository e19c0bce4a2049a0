"""HTTP calls to the loop."""

import filecmp
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode, urlsplit

from autoscaler.client.discovery import RunningLoop, running_loops
from autoscaler.client.remote import RemoteHead, known_heads
from autoscaler.model.errors import AutoscalerError, BadInput

_TIMEOUT = 30.0
_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes, for a host name and an IP address
_HOW_TO_START = (
    "Start one with `autoscaler run CONFIG`, or set AUTOSCALER_ADDRESS and AUTOSCALER_TOKEN to reach one. "
    "For a head on aws, run `autoscaler up CONFIG` on this machine."
)


class LoopNotRunning(AutoscalerError, ConnectionError):
    """No loop could be found or reached."""


class NotFound(AutoscalerError):
    pass


@dataclass(frozen=True)
class Connection:
    address: str
    token: str = field(repr=False)
    certificate: str | None = None  # trusted in place of the system's authorities
    is_tunnel: bool = False

    def call(self, method: str, path: str, body: object = None, query: Mapping[str, object] | None = None) -> Any:
        given = {key: value for key, value in (query or {}).items() if value is not None}
        status, content = self._exchange(method, path + (f"?{urlencode(given)}" if given else ""), body)
        try:
            answer = json.loads(content)
        except ValueError:
            raise AutoscalerError(
                f"{self.address} answered {status}, which is not an autoscaler's answer; check AUTOSCALER_ADDRESS"
            ) from None
        if status < 300:
            return answer
        if status == 401:
            raise AutoscalerError(
                f"the loop at {self.address} refused the token; set AUTOSCALER_TOKEN to that loop's token"
            )
        detail = str(answer.get("detail", answer) if isinstance(answer, dict) else answer)
        raise (NotFound if status == 404 else BadInput if status in (400, 413, 422) else AutoscalerError)(detail)

    def _exchange(self, method: str, target: str, body: object) -> tuple[int, bytes]:
        # Not urllib, which would hand the token to a proxy or follow a redirect with it. Imported late, as it is slow.
        import http.client
        import ssl

        try:
            url = urlsplit(self.address)
            host, port = url.hostname or "", url.port
        except ValueError:
            host = ""
        if not host or url.scheme not in ("http", "https"):
            raise BadInput(f"the loop's address is {self.address!r}; expected one such as http://127.0.0.1:8799")
        if not (self.token.isascii() and self.token.isprintable()):
            raise BadInput("AUTOSCALER_TOKEN: expected printable ASCII characters")
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        link = http.client.HTTPConnection(host, port, timeout=_TIMEOUT)
        try:
            if url.scheme == "https":
                try:
                    context = ssl.create_default_context(cafile=self.certificate)
                except OSError as error:
                    message = f"expected a certificate in AUTOSCALER_CA_FILE; {self.certificate}: {error.strerror}"
                    raise BadInput(message) from None
                context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
                # The loop's own certificate identifies it better than a name, which on loopback would not match.
                is_own = any(_is_same_file(self.certificate, loop.certificate) for loop in _at(self.address))
                context.check_hostname = not (is_own or self.is_tunnel)
                link = http.client.HTTPSConnection(host, port, timeout=_TIMEOUT, context=context)
            link.request(method, url.path.rstrip("/") + target, None if body is None else json.dumps(body), headers)
            response = link.getresponse()
            return response.status, response.read()
        except ssl.SSLCertVerificationError as error:
            is_misnamed = error.verify_code in _NAME_MISMATCHES
            remedy = "AUTOSCALER_ADDRESS to a name that the certificate has" if is_misnamed else "AUTOSCALER_CA_FILE"
            raise AutoscalerError(f"{self.address} is not trusted ({error.verify_message}); set {remedy}") from None
        except (OSError, http.client.HTTPException) as error:
            if self.is_tunnel:
                message = f"the head's loop does not answer ({error}); see `autoscaler logs head --config CONFIG`"
                raise LoopNotRunning(message) from None
            raise LoopNotRunning(self._why_no_answer(error)) from None
        finally:
            link.close()

    def _why_no_answer(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            causes = "the loop may be frozen or overloaded, or a firewall may be in the way"
            return f"{self.address} gave no answer within {_TIMEOUT:g}s; {causes}"
        if isinstance(error, ConnectionResetError):
            causes = "the loop may be stopping" + ", or may expect https://" * self.address.startswith("http://")
            return f"{self.address} gave no answer ({error}); {causes}"
        return f"no autoscaler loop is running at {self.address} ({error}). {_HOW_TO_START}"


def _is_same_file(one: str | None, other: str | None) -> bool:
    try:
        return one == other or bool(one and other and filecmp.cmp(one, other, shallow=False))
    except OSError:
        return False


def connect(finds_dry_run: bool = True) -> Connection:
    address = os.environ.get("AUTOSCALER_ADDRESS", "").strip().rstrip("/")
    if address and "://" not in address:
        address = f"http://{address}"
    loop = next(iter(_at(address)), None) if address else _only_loop(finds_dry_run)
    if isinstance(loop, RemoteHead):
        try:
            return Connection(*loop.tunnel(), loop.certificate, is_tunnel=True)
        except AutoscalerError as error:
            raise LoopNotRunning(str(error)) from None
    token = os.environ.get("AUTOSCALER_TOKEN", "").strip() or (loop.token() if loop else "")
    certificate = os.environ.get("AUTOSCALER_CA_FILE") or (loop.certificate if loop else None)
    return Connection(loop.address if loop else address, token, certificate)


def _at(address: str) -> list[RunningLoop]:
    return [loop for loop in running_loops() if loop.address == address.replace("//localhost:", "//127.0.0.1:")]


def _only_loop(finds_dry_run: bool) -> RunningLoop | RemoteHead:
    """One on this machine comes before one on a head."""
    name = os.environ.get("AUTOSCALER_CLUSTER", "").strip()
    loops = [loop for loop in running_loops() if name in ("", loop.cluster_name)]
    loops = [loop for loop in loops if not loop.dry_run] or (loops if finds_dry_run else [])
    if not loops:
        heads = [head for head in known_heads() if name in ("", head.cluster_name)]
        if len(heads) > 1:
            choices = ", ".join(head.cluster_name for head in heads)
            raise AutoscalerError(f"{len(heads)} clusters are up; set AUTOSCALER_CLUSTER to one of: {choices}")
        if not heads:
            raise LoopNotRunning(f"no autoscaler loop {f'of cluster {name} ' * bool(name)}is running. {_HOW_TO_START}")
        return heads[0]
    if len(loops) > 1:
        if len(names := sorted({loop.cluster_name for loop in loops})) == len(loops):
            choices = ", ".join(names)
            raise AutoscalerError(f"{len(loops)} loops are running; set AUTOSCALER_CLUSTER to one of: {choices}")
        choices = ", ".join(f"{loop.address} ({loop.cluster_name})" for loop in loops)
        raise AutoscalerError(f"{len(loops)} loops are running; set AUTOSCALER_ADDRESS to one of: {choices}")
    return loops[0]
