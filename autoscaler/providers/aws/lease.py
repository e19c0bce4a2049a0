"""The cluster's lease, in SSM.

SSM cannot replace a value on a condition, but of two calls that create one parameter only one succeeds. So each write
creates the parameter that is named by its serial number, and the highest is the lease.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields

from autoscaler.control.ports.clock import Clock
from autoscaler.control.ports.provider import Lease, Misconfigured, Unreachable
from autoscaler.model.errors import AutoscalerError
from autoscaler.providers.aws.account.names import lease_path
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.errors import NO_ANSWER, AwsError
from autoscaler.providers.aws.lookups import batches

_ACTIONS = "ssm:GetParametersByPath, ssm:PutParameter and ssm:DeleteParameters"
_DELETED_A_CALL = 10
_ASK_AGAIN_AFTER = 60.0  # a denial on every tick would fill the audit log


class SsmLease:
    def __init__(self, api: Api, cluster_name: str, clock: Clock, provider: str = "") -> None:
        self._api, self._path, self._clock = api, lease_path(cluster_name, provider), clock
        self._refusal, self._refused_at, self._has_answered = Misconfigured(""), -math.inf, False

    def read(self) -> Lease:
        with self._explaining():
            stored = self._stored()
        return stored[max(stored)] if stored else Lease()

    def replace(self, old: Lease, new: Lease) -> bool:
        parameter = {"Name": f"{self._path}/{new.serial}", "Value": json.dumps(asdict(new)), "Type": "String"}
        with self._explaining():
            try:
                self._api.call("ssm", "PutParameter", {**parameter, "Tier": "Standard"})
            except AwsError as error:
                # It may be this very write, whose reply was lost.
                if error.code not in ("ParameterAlreadyExists", "TooManyUpdates"):
                    raise
            stored = self._stored()
            # A writer that was slow may have created a number that had been used and removed.
            if stored.get(new.serial) != new or max(stored) > new.serial:
                return False
            if stored.get(old.serial, Lease()) != old:
                self._delete([new.serial])
                return False
            # The one before stays, so that no listing finds none.
            self._delete([serial for serial in stored if serial < old.serial])
        return True

    def remove(self) -> None:
        with self._explaining():
            self._delete(sorted(self._stored()))

    def _stored(self) -> dict[int, Lease]:
        found = {}
        for each in self._api.pages("ssm", "GetParametersByPath", {"Path": self._path}, "Parameters"):
            try:
                written = json.loads(each["Value"])
                lease = Lease(**{field.name: written[field.name] for field in fields(Lease)})
                found[int(each["Name"].rpartition("/")[2])] = lease
            except (ValueError, KeyError, TypeError):
                raise AutoscalerError(
                    f"the SSM parameter {each['Name']} does not hold a valid lease; remove it"
                ) from None
        return found

    def _delete(self, serials: list[int]) -> None:
        for batch in batches([f"{self._path}/{serial}" for serial in serials], _DELETED_A_CALL):
            self._api.call("ssm", "DeleteParameters", {"Names": batch})

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        if 0 <= self._clock.now() - self._refused_at < _ASK_AGAIN_AFTER:
            raise self._refusal.with_traceback(None)
        try:
            yield
            self._has_answered = True
        except AwsError as error:
            if error.is_denied:
                self._refusal = Misconfigured(f"allow {_ACTIONS} on the SSM parameters {self._path} and {self._path}/*")
            elif error.code == NO_ANSWER and not self._has_answered:
                # A subnet may have a way to EC2 alone.
                self._refusal = Unreachable(f"give this machine a route to SSM ({error})")
            else:
                raise
            self._refused_at = self._clock.now()
            raise self._refusal from None
