"""`request_resources`, and the `ResourceRequest` that it returns."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Self, TypeVar
from urllib.parse import quote

from autoscaler.client.connection import LoopNotRunning, NotFound, connect
from autoscaler.model.amounts import CPU, UNIT, Resources
from autoscaler.model.demand import DEFAULT_REQUEST, Bundles, Shape, counted
from autoscaler.model.errors import AutoscalerError, BadInput, shown
from autoscaler.model.labels import Selector
from autoscaler.model.values import parse_count, parse_duration, parse_name, parse_positive_duration, parse_priority

T = TypeVar("T")
Bundle = Mapping[str, float | str]
Seconds = float | str | timedelta

_TTL_OF_A_BLOCK = 60.0
_POLL_EVERY = 0.25
_RIDE_OUT_RESTART = 60.0

log = logging.getLogger("autoscaler")


class InfeasibleRequest(AutoscalerError):
    """The request can never be met with the present config. The message says why."""


def request_resources(
    num_cpus: int | None = None,
    bundles: Sequence[Bundle] | None = None,
    bundle_label_selectors: Sequence[Mapping[str, str]] | None = None,
    *,
    name: str = DEFAULT_REQUEST,
    ttl: Seconds | None = None,
    priority: int = 0,
    movable: bool = False,
) -> "ResourceRequest":
    """Asks the running loop for capacity, whether or not there is work for it.

    `num_cpus` asks for that many bundles of one CPU. `bundles` asks for more, such as `[{"GPU": 1}] * 8`; each must fit
    on one node. `bundle_label_selectors` has one selector for each of `bundles`, such as `{"team": "in(ml,infra)"}`.
    Running tasks count toward a request.

    The call replaces the request of the same `name`, and a call that asks for nothing clears it. Without a `ttl` the
    request stands until then. With a `ttl` it expires unless it is renewed within that time; after a restart of the
    loop, you get one more `ttl` to renew it.

    When a limit leaves too little for all, the higher `priority` is served first. With no engine, the request's
    on-demand nodes are replaced by spot nodes only if it is `movable`.
    """
    wanted = parse_bundles(num_cpus, bundles, bundle_label_selectors)
    return ResourceRequest(wanted, name, ttl, priority, movable)


class ResourceRequest:
    """A standing request, as `request_resources` returns it.

    In a `with` block the request is renewed in the background, and released at the end. Its `ttl` is then 60 seconds
    unless you gave one, so it expires if your process dies.
    """

    def __init__(self, bundles: Bundles, name: str, ttl: Seconds | None, priority: int, movable: bool = False) -> None:
        self.name = _argument("name", parse_name, name)
        self._ttl = None if ttl is None else _argument("ttl", parse_positive_duration, _seconds(ttl))
        self._priority = _argument("priority", parse_priority, priority)
        # Sent only if it is set, since an older loop refuses a key that it does not know.
        self._terms = {"movable": movable} if movable else {}
        # A dry run would accept the request and buy nothing, so it has to be named by its address.
        self._connection = connect(finds_dry_run=False)
        self._path = f"/v1/requests/{quote(self.name, safe='')}"
        self._changing = threading.RLock()
        self._block_ended: threading.Event | None = None
        self._put(bundles)

    @property
    def ready(self) -> bool:
        """Whether ready nodes cover the request now."""
        return bool(self._state()["state"] == "met")

    def wait(self, timeout: Seconds | None = None) -> None:
        """Returns once ready nodes cover the request, and renews it meanwhile.

        Raises `InfeasibleRequest` at once if the request can never be met, and after `timeout` a `TimeoutError` that
        says what it waits for. Either way the request still stands.
        """
        limit = None if timeout is None else _argument("timeout", parse_duration, _seconds(timeout))
        started = reached_at = time.monotonic()
        while True:
            try:
                if self._ttl and time.monotonic() - self._renewed_at > self._ttl / 3:
                    self.renew()
                state, reached_at = self._state(), time.monotonic()
            except LoopNotRunning as error:
                if time.monotonic() - reached_at > _RIDE_OUT_RESTART:
                    raise
                state = {"state": "waiting", "reason": str(error)}
            if state["state"] == "met":
                return
            if state["state"] == "impossible":
                raise InfeasibleRequest(f"request {self.name} can never be met: {state['reason']}")
            if limit is not None and time.monotonic() - started >= limit:
                raise TimeoutError(f"request {self.name} is not met after {limit:g}s: {state['reason']}")
            time.sleep(min(_POLL_EVERY, (self._ttl or 1) / 3))

    def resize(
        self,
        num_cpus: int | None = None,
        bundles: Sequence[Bundle] | None = None,
        bundle_label_selectors: Sequence[Mapping[str, str]] | None = None,
    ) -> Self:
        """Changes what is requested, and keeps the present nodes until the new request is met.

        The limits must have room for both. `ready` and `wait` tell when the new request is met.
        """
        self._put(parse_bundles(num_cpus, bundles, bundle_label_selectors), resize=True)
        return self

    def renew(self) -> None:
        """Restarts the `ttl`. Does not touch a request that has replaced this one."""
        with self._changing:
            if not self._bundles:
                return
            try:
                self._call("PATCH", self._path, {"revision": self._revision})
                self._renewed_at = time.monotonic()
            except NotFound:
                # One that lapsed while this process was cut off comes back. One that somebody cleared does not.
                if self._ttl is None or time.monotonic() - self._renewed_at < self._ttl:
                    raise
                self._put(self._bundles, if_absent=True)

    def release(self) -> None:
        """Clears the request. Does not touch a request that has replaced this one."""
        with self._changing:
            if self._bundles:
                self._call("DELETE", self._path, query={"revision": self._revision})
                self._bundles: Bundles = ()

    def __enter__(self) -> Self:
        if self._ttl is None:
            self._ttl = _TTL_OF_A_BLOCK
            self._put(self._bundles)
        self._block_ended = threading.Event()
        arguments = self._block_ended, self._ttl / 3
        threading.Thread(target=self._keep_alive, args=arguments, name=f"renew-{self.name}", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._block_ended:
            self._block_ended.set()
        try:
            self.release()
        except AutoscalerError as error:
            log.warning("request %s could not be released, and will expire instead: %s", self.name, error)

    def __repr__(self) -> str:
        return f"<ResourceRequest {self.name}>"

    def _keep_alive(self, ended: threading.Event, period: float) -> None:
        was_failing = False
        while not ended.wait(period):
            try:
                self.renew()
                was_failing = False
            except AutoscalerError as error:
                if not was_failing:
                    log.warning("request %s could not be renewed: %s", self.name, error)
                was_failing = True
                if isinstance(error, NotFound):
                    return

    def _put(self, bundles: Bundles, **options: bool) -> None:
        shapes = [{**shape.plain(), "count": count} for shape, count in bundles]
        body = {
            "name": self.name,
            "shapes": shapes,
            "ttl": self._ttl,
            "priority": self._priority,
            **self._terms,
            **options,
        }
        with self._changing:
            self._revision: str = self._call("POST", "/v1/requests", body)["revision"]
            self._bundles, self._renewed_at = bundles if self._revision else (), time.monotonic()

    def _state(self) -> Any:
        with self._changing:
            return (
                self._call("GET", self._path, query={"revision": self._revision}) if self._bundles else {"state": "met"}
            )

    def _call(self, method: str, path: str, body: object = None, query: Mapping[str, object] | None = None) -> Any:
        try:
            return self._connection.call(method, path, body, query)
        except LoopNotRunning:
            # A loop that has restarted may listen elsewhere.
            if (found := connect(finds_dry_run=False)) == self._connection or found.token != self._connection.token:
                raise
            self._connection = found
            return found.call(method, path, body, query)


def parse_bundles(num_cpus: object, bundles: object, selectors: object) -> Bundles:
    cpus = 0 if num_cpus is None else _argument("num_cpus", parse_count, num_cpus)
    listed, chosen = _as_list("bundles", bundles), _as_list("bundle_label_selectors", selectors)
    if chosen and len(chosen) != len(listed):
        raise BadInput(f"bundle_label_selectors: expected one for each of the {len(listed)} bundles, got {len(chosen)}")
    # `[bundle] * 100_000` is one object many times over, which is read once.
    shapes: dict[tuple[int, int], Shape] = {}
    counts: dict[tuple[int, int], int] = {}
    for index, bundle in enumerate(listed):
        selector = chosen[index] if chosen else None
        if (key := (id(bundle), id(selector))) not in shapes:
            shapes[key] = Shape(
                _argument(f"bundles[{index}]", Resources.parse, bundle),
                _argument(f"bundle_label_selectors[{index}]", Selector.parse, selector),
            )
        counts[key] = counts.get(key, 0) + 1
    return counted([(Shape(Resources({CPU: UNIT})), cpus), *((shapes[key], count) for key, count in counts.items())])


def _as_list(name: str, value: object) -> Sequence[object]:
    if value is not None and not isinstance(value, list | tuple):
        raise BadInput(f"{name}: expected a list of dicts, got {shown(value)}")
    return value or ()


def _seconds(value: Seconds) -> float | str:
    return value.total_seconds() if isinstance(value, timedelta) else value


def _argument(name: str, parse: Callable[[Any], T], value: object) -> T:
    try:
        return parse(value)
    except BadInput as error:
        raise BadInput(f"{'.'.join(map(str, (name, *error.at)))}: {error}") from None
