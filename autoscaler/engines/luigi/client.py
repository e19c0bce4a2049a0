"""Luigi's client, for a process that must outlast its scheduler. Nodes are sent this file's text."""

from contextlib import suppress
from typing import Any

import luigi

RETRY_EVERY, GIVE_UP_AFTER = 5, 3600


class Terminated(KeyboardInterrupt):
    """SIGTERM. Luigi takes any other exception for the error of the task at hand."""


def raise_terminated(*_: object) -> None:
    raise Terminated


def http_status(error: Any) -> Any:
    """From the error of either of Luigi's HTTP libraries."""
    return getattr(getattr(error, "response", None), "status_code", getattr(error, "code", None))


class PatientClient(luigi.RemoteScheduler):  # type: ignore[misc]
    def __init__(self, address: str) -> None:
        super().__init__(address)
        self.once = luigi.RemoteScheduler(address)
        self.once._rpc_retry_attempts, self.once._rpc_log_retries = 1, False

    def be_patient(self) -> None:
        """Luigi's gives up after a minute. Each ping that fails is logged, so the retries need not be."""
        if not luigi.configuration.get_config().has_option("core", "rpc-retry-attempts"):
            self._rpc_retry_wait, self._rpc_retry_attempts = RETRY_EVERY, GIVE_UP_AFTER // RETRY_EVERY
            self._rpc_log_retries = False

    def _get_retryer(self) -> Any:
        def is_task_refused(attempt: Any) -> bool:
            return bool(attempt.args[0].endswith("/add_task") and http_status(attempt.outcome.exception()) == 500)

        retryer = super()._get_retryer()
        has_failed = retryer.retry
        retryer.retry = lambda attempt: has_failed(attempt) and not is_task_refused(attempt)
        return retryer

    def ping(self, **call: Any) -> Any:
        return self.once.ping(**call)

    def tell(self, method: str, **call: Any) -> bool:
        """For a last word, which is not worth waiting for."""
        with suppress(luigi.RPCError):
            self.once._request(f"/api/{method}", call)
            return True
        return False
