"""Certificates for the loop, for a scheduler that is started here, and for the nodes."""

import ssl
from pathlib import Path
from typing import Any

from distributed.security import Security

from autoscaler.config.cluster import Config
from autoscaler.engines.dask.settings import Settings
from autoscaler.model.errors import BadInput

_ROLES = ("client", "scheduler", "worker")
_WORKER_FIELDS = {"tls_ca_file": "ca_file", "tls_worker_cert": "cert", "tls_worker_key": "key"}


class Tls:
    def __init__(self, settings: Settings, config: Config) -> None:
        self._config = config
        fields = self._fields(settings)
        has_certificates = bool(fields["tls_ca_file"] and fields["tls_client_cert"])
        address = settings.address or ""
        is_required = bool(Security().require_encryption)
        if is_required and address.startswith("tcp://"):
            message = "tcp:// is not encrypted, and Dask's configuration has require-encryption; write tls://"
            raise BadInput(config.document.located(message, ("engine", "address")))
        is_implied = bool(is_required or has_certificates or settings.node_tls) and not address.startswith("tcp://")
        self.is_on = address.startswith("tls://") or is_implied
        self.fields = fields if self.is_on else {}
        self.security = Security(require_encryption=self.is_on, **self.fields)
        self.secrets: dict[str, str] = {}
        self.node_fields: dict[str, Any] = {}  # paths and options, which anyone may read
        if not self.is_on:
            return
        if not has_certificates:
            raise self._refusal("TLS needs certificates on this machine: give ca_file, cert and key, here or to Dask")
        try:
            self.security.get_connection_args("client")
        except (OSError, ValueError) as error:
            cause = error.reason or "not PEM" if isinstance(error, ssl.SSLError) else error
            raise self._refusal(f"the certificate, key and authority cannot be used together: {cause}") from None
        self._equip_nodes(settings)

    def _fields(self, settings: Settings) -> dict[str, Any]:
        dasks_own = Security()
        fields = {"tls_ca_file": dasks_own.tls_ca_file}
        for role in _ROLES:
            source = role if getattr(dasks_own, f"tls_{role}_cert") else "client"
            fields |= {f"tls_{role}_{part}": getattr(dasks_own, f"tls_{source}_{part}") for part in ("cert", "key")}
        if settings.tls:
            paths = {key: written and str(self._config.path(written).absolute()) for key, written in settings.tls}
            for key, path in paths.items():
                if path and not Path(path).is_file():
                    raise self._refusal(f"there is no file {path}", key)
            fields = {f"tls_{role}_{part}": paths[part] for role in _ROLES for part in ("cert", "key")}
            fields["tls_ca_file"] = paths["ca_file"]
        return fields

    def _equip_nodes(self, settings: Settings) -> None:
        for option in ("tls_ciphers", "tls_min_version", "tls_max_version"):
            if value := getattr(self.security, option):
                self.node_fields[option] = value
        for field, key in _WORKER_FIELDS.items():
            value = getattr(settings.node_tls, key) if settings.node_tls else self.fields[field]
            if not value:
                self.node_fields[field] = None
            elif settings.node_tls or not ("\n" in value or Path(value).is_file()):
                self.node_fields[field] = value
            else:
                pem = value if "\n" in value else Path(value).read_text(encoding="ascii", errors="ignore")
                # On one line, since not every way of passing a variable keeps line breaks.
                self.secrets[f"AUTOSCALER_DASK_{field.upper()}"] = "|".join([*pem.splitlines(), ""])

    def _refusal(self, message: str, *keys: str) -> BadInput:
        return BadInput(self._config.document.located(message, ("engine", "tls", *keys)))
