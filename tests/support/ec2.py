"""A layer in moto's request handling that adds what EC2 has and moto lacks.

It sits on the server's side of the wire, so the provider, boto3 and botocore's parsing and retries all run as they
are, in-process or against a moto server in this process.
"""

import copy
import math
import threading
from collections import Counter, defaultdict, deque
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from unittest import mock

from botocore.exceptions import ReadTimeoutError
from moto.core import DEFAULT_ACCOUNT_ID
from moto.core.responses import ActionResult
from moto.ec2 import ec2_backends
from moto.ec2.models.instance_types import INSTANCE_TYPES
from moto.ec2.models.instances import StateReason
from moto.ec2.responses import EC2Response
from moto.moto_api._internal.models import moto_api_backend
from moto.server import ThreadedMotoServer
from werkzeug.exceptions import HTTPException

REGION = "us-east-1"
_ACTIONS = {
    "RunInstances": "run_instances",
    "DescribeInstances": "describe_instances",
    "TerminateInstances": "terminate_instances",
    "DescribeInstanceTypes": "describe_instance_types",
    "DescribeSpotPriceHistory": "describe_spot_price_history",
}
_STATUS = {"RequestLimitExceeded": 503, "Unavailable": 503, "InternalError": 500, "InsufficientInstanceCapacity": 500}
_RUNS_AT_ONCE, _RUNS_A_SECOND = 5, 2
_CATALOGUE_ANSWERS = {}


def refusal(code, message="refused by the test"):
    """Not one of moto's own errors, which all have status 400."""
    body = f"<Response><Errors><Error><Code>{code}</Code><Message>{message}</Message></Error></Errors></Response>"
    error = HTTPException(body)
    error.code = _STATUS.get(code, 400)
    return error


def lose_reply():
    raise ReadTimeoutError(endpoint_url="https://ec2.invalid")


@dataclass
class Call:
    action: str
    at: float
    parameters: dict


class Ec2:
    def __init__(self, clock):
        self.clock, self.calls, self.throttled = clock, [], 0
        self.stock = lambda type_name, zone, market: math.inf  # how many may be alive at once
        self.quotas = {}  # (first letters of the types, market): vCPUs
        self.listing_lag = 0.0
        self.page_size = 1000  # in reservations
        self.limits_rate = True
        self.fills_only_min_count = False  # as plain moto does
        self.spot_prices = None  # [(type, zone, price, time)]; None leaves moto's
        self.capacity_reservations = []  # as DescribeCapacityReservations gives them; see `reserve`
        self.before, self.after = defaultdict(deque), defaultdict(deque)  # by action: a hook for each next call
        self._tokens, self._born = {}, {}
        self._runs_left, self._last_run = _RUNS_AT_ONCE, 0.0
        self._lock = threading.RLock()

    def refuse(self, action, code, times=1, message="refused by the test"):
        def hook():
            raise refusal(code, message)

        self.before[action].extend([hook] * times)

    def reserve(self, type_name, zone, count, **fields):
        """On-demand launches fill it by type and zone alone."""
        reservation = {
            "CapacityReservationId": f"cr-{len(self.capacity_reservations)}",
            "OwnerId": DEFAULT_ACCOUNT_ID,
            "InstanceType": type_name,
            "AvailabilityZone": zone,
            "InstancePlatform": "Linux/UNIX",
            "Tenancy": "default",
            "TotalInstanceCount": count,
            "State": "active",
            "InstanceMatchCriteria": "open",
        }
        self.capacity_reservations.append(reservation | fields)

    def sent(self, action):
        return [call.parameters for call in self.calls if call.action == action]

    @property
    def backend(self):
        return ec2_backends[DEFAULT_ACCOUNT_ID][REGION]

    def alive(self):
        return [each for each in self.backend.all_instances() if each.state != "terminated"]

    def types(self):
        return sorted(each.instance_type for each in self.alive())

    def end(self, instance_id, code):
        """As EC2 does by itself, with this StateReason."""
        instance = self.backend.get_instance(instance_id)
        instance.terminate()
        instance.state_reason = StateReason(f"{code}: ended by EC2", code)

    @contextmanager
    def installed(self):
        with ExitStack() as stack:
            for action, name in _ACTIONS.items():
                handle = partial(self._handle, action, getattr(self, f"_{name}"), getattr(EC2Response, name))
                stack.enter_context(mock.patch.object(EC2Response, name, lambda request, go=handle: go(request)))
            stack.enter_context(mock.patch.object(EC2Response, "describe_instance_type_offerings", _offerings))
            # moto has none.
            handle = partial(self._handle, "DescribeCapacityReservations", self._describe_capacity_reservations, None)
            added = {"describe_capacity_reservations": lambda request: handle(request)}
            stack.enter_context(mock.patch.multiple(EC2Response, create=True, **added))
            yield self

    def _handle(self, action, ours, motos, request):
        parameters = copy.deepcopy(dict(request.params))
        self.calls.append(Call(action, self.clock.now(), parameters))
        if self.before[action]:
            self.before[action].popleft()()
        with self._lock:
            result = ours(request, parameters, motos)
        if self.after[action]:
            self.after[action].popleft()()
        return result

    def _run_instances(self, request, parameters, motos):
        self._limit_rate()
        if parameters.get("DryRun"):
            return motos(request)
        token = parameters["ClientToken"]
        if len(token) > 64:
            raise refusal("InvalidParameterValue", "the client token is too long")
        subnet = parameters.get("SubnetId") or parameters.get("NetworkInterfaces", [{}])[0].get("SubnetId")
        zone = self.backend.get_subnet(subnet).availability_zone if subnet else ""
        if (token, zone) in self._tokens:
            return self._replayed(parameters, *self._tokens[token, zone])
        count = self._available(parameters, zone)
        request.params["MinCount"] = parameters["MinCount"] if self.fills_only_min_count else count
        result = motos(request)
        self._tokens[token, zone] = parameters, result
        self._born |= {each.id: self.clock.now() for each in result.result.instances}
        for each in result.result.instances:
            each.capacity_reservation_id = self._open_reservation(each)
        return result

    def _free_in(self, reservation):
        ids = [getattr(each, "capacity_reservation_id", None) for each in self.alive()]
        return reservation["TotalInstanceCount"] - ids.count(reservation["CapacityReservationId"])

    def _open_reservation(self, instance):
        for each in self.capacity_reservations if instance.lifecycle != "spot" else ():
            fits = (each["InstanceType"], each["AvailabilityZone"]) == (
                instance.instance_type,
                instance._placement.zone,
            )
            if fits and self._free_in(each):
                return each["CapacityReservationId"]
        return None

    def _describe_capacity_reservations(self, request, parameters, motos):
        found = [{"AvailableInstanceCount": self._free_in(each), **each} for each in self.capacity_reservations]
        return ActionResult({"CapacityReservations": found})

    def _limit_rate(self):
        now = self.clock.now()
        self._runs_left = min(_RUNS_AT_ONCE, self._runs_left + (now - self._last_run) * _RUNS_A_SECOND)
        self._last_run = now
        if self.limits_rate and self._runs_left < 1 - 1e-3:
            self.throttled += 1
            raise refusal("RequestLimitExceeded")
        self._runs_left = max(0, self._runs_left - 1)

    @staticmethod
    def _replayed(parameters, first, result):
        if parameters != first:
            raise refusal("IdempotentParameterMismatch")
        if all(each.state == "terminated" for each in result.result.instances):
            raise refusal("IdempotentInstanceTerminated")
        return result

    def _available(self, parameters, zone):
        name = parameters["InstanceType"]
        market = parameters.get("InstanceMarketOptions", {}).get("MarketType", "on-demand")
        alive = [each for each in self.alive() if (each.lifecycle == "spot") == (market == "spot")]
        for (letters, quota_market), vcpus in self.quotas.items():
            if name[0] in letters and market == quota_market:
                used = sum(_vcpus(each.instance_type) for each in alive if each.instance_type[0] in letters)
                # The harsher reading: the whole of MaxCount has to fit.
                if used + _vcpus(name) * parameters["MaxCount"] > vcpus:
                    raise refusal("MaxSpotInstanceCountExceeded" if market == "spot" else "VcpuLimitExceeded")
        taken = Counter((each.instance_type, each._placement.zone) for each in alive)[name, zone]
        count = min(parameters["MaxCount"], self.stock(name, zone, market) - taken)
        if count < parameters["MinCount"]:
            raise refusal("InsufficientInstanceCapacity", f"no {name} in {zone}")
        return count

    def _is_hidden(self, instance_id):
        return self.clock.now() < self._born.get(instance_id, -math.inf) + self.listing_lag

    def _describe_instances(self, request, parameters, motos):
        if "MaxResults" in parameters:
            request.params["MaxResults"] = min(parameters["MaxResults"], self.page_size)
        answer = motos(request).result
        shown = [each for each in answer["Reservations"] if not self._is_hidden(each.instances[0].id)]
        return ActionResult({**answer, "Reservations": shown})

    def _terminate_instances(self, request, parameters, motos):
        ids = parameters["InstanceIds"]
        if len(ids) > 1000:
            raise refusal("InvalidParameterValue", "too many ids")
        if any(map(self._is_hidden, ids)):
            raise refusal("InvalidInstanceID.NotFound")
        return motos(request)

    @staticmethod
    def _describe_instance_types(request, parameters, motos):
        def page():
            found, start = motos(request).result["InstanceTypes"], int(parameters.get("NextToken", 0))
            end = start + min(100, parameters.get("MaxResults", 100))
            return ActionResult({"InstanceTypes": found[start:end], "NextToken": str(end) if found[end:] else None})

        return _from_the_catalogue(request, page)

    def _describe_spot_price_history(self, request, parameters, motos):
        if self.spot_prices is None:
            return motos(request)
        keys = ("InstanceType", "AvailabilityZone", "SpotPrice", "Timestamp")
        return ActionResult({"SpotPriceHistory": [dict(zip(keys, row, strict=True)) for row in self.spot_prices]})


def _from_the_catalogue(request, answer):
    """moto is slow to search and to serialize its types, which change only where a test adds or drops some."""
    key = request._get_action(), request.region, repr(request.params), len(request.ec2_backend.instance_types)
    if key not in _CATALOGUE_ANSWERS:
        _CATALOGUE_ANSWERS[key] = request.serialized(answer())
    status, headers, body = _CATALOGUE_ANSWERS[key]
    return status, dict(headers), body


def _offerings(request, motos=EC2Response.describe_instance_type_offerings):
    return _from_the_catalogue(request, lambda: motos(request))


def _vcpus(type_name):
    return INSTANCE_TYPES[type_name]["VCpuInfo"]["DefaultVCpus"]


@contextmanager
def moto_server():
    """Yields its URL. It shares moto's state with this process, so an installed `Ec2` applies to it."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    finally:
        server.stop()
        moto_api_backend.reset()
