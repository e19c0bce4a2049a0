"""Who may read the API: the read-only token, and the warning for a token that travels in the clear."""

import hashlib
import hmac
import ipaddress

_READABLE = frozenset(
    {"/", "/healthz", "/metrics", "/openapi.json"}
    | {f"/v1/{name}" for name in ("cost", "events", "explain", "gone", "spending", "status", "types")}
)


class Viewer:
    """Its token ends up in logs and browsers' histories, so it changes nothing, and does not reveal the loop's."""

    def __init__(self, loop_token: str, reads_logs: bool = False) -> None:
        """Nodes' logs may hold secrets, so they take a token of their own, which the loop never prints."""
        self._paths = _READABLE | {"/v1/logs"} if reads_logs else _READABLE
        salt = b"autoscaler log viewer" if reads_logs else b"autoscaler viewer"
        # Stretched, so that a token which a person chose is not cheap to guess from this one.
        self.token = hashlib.pbkdf2_hmac("sha256", loop_token.encode(), salt, 50_000, 20).hex()

    def admits(self, method: str, path: str, token: str) -> bool:
        return method == "GET" and path in self._paths and hmac.compare_digest(token.encode(), self.token.encode())

    def link(self, address: str) -> str:
        return f"{address}/?token={self.token}"


def exposure_warning(host: str, has_tls: bool) -> str | None:
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host.lower() == "localhost"
    if is_loopback or has_tls:
        return None
    return (
        f"the API listens on {host} without TLS, so anyone on the path can read its token and spend money; "
        "set api.tls_cert, or keep it on a private network"
    )
