"""Classifies AWS's errors by remedy. It goes by the error code first, since out of stock is an HTTP 500."""

from collections.abc import Callable
from functools import partial

from autoscaler.control.ports.provider import Misconfigured, NoStock, QuotaExceeded, Rejected, TokenSpent, TooLarge
from autoscaler.model.errors import AutoscalerError

NO_CREDENTIALS, NOT_SENT, NO_ANSWER = "NoCredentials", "NotSent", "NoAnswer"

_THROTTLED = {
    "RequestLimitExceeded",
    "Throttling",
    "ThrottlingException",
    "RequestThrottled",
    "TooManyUpdates",
    "SlowDown",
}
# S3 sends RequestTimeout with status 400 when an upload stalls.
_SERVER_FAULTS = {NO_ANSWER, "InternalError", "InternalFailure", "ServiceUnavailable", "Unavailable", "RequestTimeout"}
_NOT_SIGNED_IN = {
    NO_CREDENTIALS,
    "AuthFailure",
    "InvalidClientTokenId",
    "InvalidAccessKeyId",
    "UnrecognizedClientException",
    "ExpiredToken",
    "ExpiredTokenException",
    "RequestExpired",
}
# The answer to a HEAD request has no body, so its status stands for the code.
_DENIED = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "403"}

_REMEDIES: dict[str, Callable[[str], Rejected]] = {
    **dict.fromkeys(("ResourceCountExceeded", "RequestResourceCountExceeded"), TooLarge),
    **dict.fromkeys(
        (
            "InsufficientInstanceCapacity",
            "InsufficientHostCapacity",
            "InsufficientReservedInstanceCapacity",
            "InsufficientVolumeCapacity",
            "InsufficientCapacity",
            "UnfulfillableCapacity",
            "Unsupported",
            "ReservationCapacityExceeded",
            "SpotMaxPriceTooLow",
        ),
        NoStock,
    ),
    "InsufficientFreeAddressesInSubnet": partial(NoStock, scope="subnet"),
    "InvalidSubnetID.NotFound": partial(NoStock, scope="subnet"),
    **dict.fromkeys(("VcpuLimitExceeded", "InstanceLimitExceeded", "MaxSpotInstanceCountExceeded"), QuotaExceeded),
    "VolumeLimitExceeded": partial(QuotaExceeded, scope="all"),
    "IdempotentInstanceTerminated": TokenSpent,
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted": partial(Misconfigured, scope="market"),
    # UnauthorizedOperation is not among these: a policy may forbid one type and allow the next.
    **dict.fromkeys((*_NOT_SIGNED_IN, "PendingVerification", "Blocked"), partial(Misconfigured, scope="all")),
}


class AwsError(AutoscalerError):
    def __init__(self, action: str, code: str, detail: str, status: int = 0) -> None:
        is_ours = code in (NO_CREDENTIALS, NOT_SENT, NO_ANSWER)
        super().__init__(f"{action}: {detail}" if is_ours else f"{action}: {code}: {detail}")
        self.code, self.detail, self.status = code, detail, status

    @property
    def is_throttled(self) -> bool:
        return self.code in _THROTTLED or self.status == 429

    @property
    def is_passing(self) -> bool:
        """The same call may succeed a moment later. Unless it was throttled, it may also have been carried out."""
        is_server_fault = self.code in _SERVER_FAULTS or self.status >= 500 or self.status == 408
        return self.code not in _REMEDIES and (self.is_throttled or is_server_fault)

    @property
    def is_not_signed_in(self) -> bool:
        return self.code in _NOT_SIGNED_IN and not self._is_unshared_image

    @property
    def is_denied(self) -> bool:
        """The caller is known, and a policy does not allow the call."""
        return self.code in _DENIED

    @property
    def _is_unshared_image(self) -> bool:
        """EC2 gives this the code of bad credentials, though it concerns only the types that boot that image."""
        return self.code == "AuthFailure" and "not authorized for image" in self.detail.lower()

    @property
    def is_fresh_profile(self) -> bool:
        """EC2 learns of a new instance profile some seconds after IAM does."""
        return self.code == "InvalidParameterValue" and "iam instance profile" in self.detail.lower()

    def as_launch_error(self) -> AutoscalerError:
        """A `Rejected` where it is certain that nothing was launched."""
        # A mismatch means that the token has launched something, which the listing will show.
        if self.is_passing or self.code == "IdempotentParameterMismatch":
            return self
        remedy = Misconfigured if self._is_unshared_image else _REMEDIES.get(self.code, Misconfigured)
        return remedy(f"{self.code}: {self.detail}")
