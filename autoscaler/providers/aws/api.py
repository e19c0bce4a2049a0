"""Every call to AWS: paced, retried where that is safe, and failing with one type of error."""

import io
import os
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import boto3
import botocore.config
import botocore.session
import tenacity
from botocore import exceptions, xform_name

from autoscaler.control.ports.clock import Clock
from autoscaler.model.errors import BadInput
from autoscaler.providers.aws.errors import NO_ANSWER, NO_CREDENTIALS, NOT_SENT, AwsError
from autoscaler.providers.aws.partitions import partition_of
from autoscaler.providers.aws.rate_limits import Pacer
from autoscaler.providers.aws.settings import Settings

Json = dict[str, Any]
Parse = Callable[[bytes], Json]

_TIMEOUTS = {"ec2": (5, 60), "pricing": (2, 5), "s3": (10, 120)}  # to connect, and to read
_OTHER_TIMEOUTS = (5, 15)
_ATTEMPTS = 5
_RETRY_FOR, _RETRY_S3_FOR = 30, 300  # seconds; one slow transfer must not use up the time for a second attempt
_LONGEST_DETAIL = 400
_PARSE: ContextVar[Parse | None] = ContextVar("parse", default=None)  # of the call that this thread is making
_CREDENTIAL_ERRORS = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.TokenRetrievalError,
    exceptions.SSOError,
)


class Api:
    def __init__(self, settings: Settings, clock: Clock, sleep: Callable[[float], None]) -> None:
        self.pacer, self._sleep = Pacer(clock, sleep), sleep
        self._endpoint = settings.endpoint_url
        self.endpoint_url: str | None = self._endpoint or _endpoint_of_environment()
        self._pricing_profile = None if self._endpoint else settings.pricing_profile
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()  # a session is not safe for threads, though its clients are
        core = botocore.session.get_session()
        try:
            region = settings.region or os.environ.get("AWS_REGION")
            self._session = boto3.Session(botocore_session=core, profile_name=settings.profile, region_name=region)
            self.region: str = self._session.region_name
        except exceptions.BotoCoreError as error:
            raise BadInput(f"the AWS configuration cannot be used: {error}") from None
        if not self.region:
            raise BadInput("provider.region is needed, since the AWS environment and profile name none")
        self._session.events.register("before-parse.ec2", _parse_instead)
        if self._endpoint:
            # Credentials can cause calls of their own: to STS for a role, and to the metadata service.
            self._session.events.register_first("before-send", self._refuse_other_hosts)
            core.get_component("credential_provider").remove("iam-role")

    def call(
        self,
        service: str,
        action: str,
        parameters: Json,
        retry_if: Callable[[AwsError], bool] = lambda error: error.is_passing,
        instances: int = 0,
        parse: Parse | None = None,
    ) -> Json:
        """The default `retry_if` suits calls that can be repeated blindly. `instances` is for the rate limit.

        `parse` reads a successful answer of EC2 in place of botocore. If it raises, the call had no answer.
        """
        seconds = _RETRY_S3_FOR if service == "s3" else _RETRY_FOR
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, AwsError) and retry_if(error)),
            stop=tenacity.stop_after_attempt(_ATTEMPTS) | tenacity.stop_after_delay(seconds),
            wait=tenacity.wait_exponential(multiplier=0.25) + tenacity.wait_random(0, 0.5),
            sleep=self._sleep,
            reraise=True,
        )
        before = _PARSE.set(parse)
        try:
            return retrying(self._send, service, action, parameters, instances)
        finally:
            _PARSE.reset(before)

    def pages(self, service: str, action: str, parameters: Json, key: str, **options: Any) -> Iterator[Any]:
        """The items under `key`, from every page."""
        following: Json = {}
        while True:
            page = self.call(service, action, parameters | following, **options)
            yield from page.get(key, ())
            if not (following := _next_page(page)):
                return

    def close(self) -> None:
        with self._lock:
            for client in self._clients.values():
                client.close()

    def _send(self, service: str, action: str, parameters: Json, instances: int) -> Json:
        if service != "s3":  # which takes thousands of requests a second
            self.pacer.wait(action, instances)
        try:
            answer: Json = getattr(self._client(service), xform_name(action))(**parameters)
            if action == "GetObject":
                # Read here, so that a transfer which breaks is retried and reported like any other failure.
                answer["Body"] = io.BytesIO(answer["Body"].read())
        except AwsError:
            raise
        except Exception as error:
            if instances:
                self.pacer.refund(action, instances)
            raise _translated(action, error) from None
        return answer

    def _client(self, service: str) -> Any:
        with self._lock:
            if service not in self._clients:
                connect, read = _TIMEOUTS.get(service, _OTHER_TIMEOUTS)
                config = botocore.config.Config(
                    # botocore would otherwise resend a launch after a time-out, and after "out of stock".
                    retries={"mode": "standard", "total_max_attempts": 1},
                    connect_timeout=connect,
                    read_timeout=read,
                    max_pool_connections=32,
                    # An emulator has no host name for each bucket.
                    s3={"addressing_style": "path"} if self.endpoint_url else None,
                )
                session, region = self._session, self.region
                if service == "pricing":
                    session = boto3.Session(profile_name=self._pricing_profile) if self._pricing_profile else session
                    region = partition_of(region).pricing_region
                self._clients[service] = session.client(
                    service, region_name=region, endpoint_url=self._endpoint, config=config
                )
            return self._clients[service]

    def _refuse_other_hosts(self, request: Any, **_: object) -> None:
        if not f"{request.url}/".lower().startswith(f"{str(self._endpoint).lower().rstrip('/')}/"):
            raise AwsError("signing in", NO_CREDENTIALS, "with endpoint_url set, credentials must not need AWS itself")


def filters(**values: Any) -> Json:
    """EC2's Filters parameter. An underscore in a name stands for a dash."""
    return {"Filters": [{"Name": name.replace("_", "-"), "Values": list(each)} for name, each in values.items()]}


def _parse_instead(response_dict: Json, customized_response_dict: Json, **_: object) -> None:
    if (parse := _PARSE.get()) and response_dict["status_code"] < 300:
        customized_response_dict.update(parse(response_dict["body"]))
        response_dict["body"] = b"<parsed/>"


def _endpoint_of_environment() -> str | None:
    """botocore applies it by itself, under any variable for a single service."""
    is_ignored = os.environ.get("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "").lower() == "true"
    return None if is_ignored else os.environ.get("AWS_ENDPOINT_URL") or None


def _next_page(page: Json) -> Json:
    if page.get("NextToken"):
        return {"NextToken": page["NextToken"]}
    if page.get("NextContinuationToken"):  # S3
        return {"ContinuationToken": page["NextContinuationToken"]}
    return {"Marker": page["Marker"]} if page.get("IsTruncated") and page.get("Marker") else {}  # IAM


def _translated(action: str, error: Any) -> AwsError:
    if isinstance(error, exceptions.ClientError):
        found = error.response.get("Error", {})
        detail = str(found.get("Message") or "").partition(" Encoded authorization failure message")[0]
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        if "<html" in detail.lower():
            detail = "the server answered with an error page"
        return AwsError(action, found.get("Code") or str(status), _one_line(detail), status)
    if isinstance(error, _CREDENTIAL_ERRORS):
        advice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or provider.profile"
        return AwsError(action, NO_CREDENTIALS, f"no usable AWS credentials ({_one_line(error)}); {advice}")
    # Anything else may have struck after the request went out, such as a reply that cannot be parsed.
    return AwsError(
        action, NOT_SENT if isinstance(error, exceptions.ParamValidationError) else NO_ANSWER, _one_line(error)
    )


def _one_line(text: object) -> str:
    return " ".join(str(text).split())[:_LONGEST_DETAIL]
