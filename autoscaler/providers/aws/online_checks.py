"""The warnings of `validate --online`, about settings that let a launch succeed but are likely to be wrong."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress

from autoscaler.config.cluster import Config
from autoscaler.control.ports.clock import SystemClock
from autoscaler.model.errors import BadInput
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.cache import Cache
from autoscaler.providers.aws.catalogue import Entry, settings_of
from autoscaler.providers.aws.default_image import is_default
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.head_config import head_config
from autoscaler.providers.aws.lookups import Lookups
from autoscaler.providers.aws.network import Network
from autoscaler.providers.aws.node_config import parameters_of
from autoscaler.providers.aws.notices import queue_url
from autoscaler.providers.aws.resolution import Resolution


def warnings_of(config: Config) -> list[str]:
    settings, clock, warnings = settings_of(config), SystemClock(), list[str]()
    with closing(Api(settings, clock, time.sleep)) as api:
        lookups = Lookups(api, Cache(settings, api.region), clock)
        resolutions = [Resolution(config, api.region, lookups)]
        with suppress(AwsError):  # the diagnosis has reported it
            if name := settings.interruption_queue:
                why = _why_no_warnings(api, queue_url(api, name))
                warnings += [config.document.located(why, ("provider", "interruption_queue"))] if why else []
        try:
            resolutions[0].look_up()
            with suppress(BadInput):  # the offline check has warned of it
                if config.settings.head:
                    head = head_config(config)
                    resolutions.append(found := Resolution(head, api.region, lookups))
                    found.look_up()
                    warnings += _of_head(head, found)
            warnings += _dead_ends(config, Network(api), resolutions)
        except AwsError as error:
            warnings.append(f"whether nodes can reach the internet was not checked: {error}")
    return list(dict.fromkeys(warnings))


def _of_head(head: Config, found: Resolution) -> list[str]:
    problems = [head.document.located(str(each), getattr(each, "at", ())) for each in found.problems]
    return [*(f"`up` will refuse: {why}" for why in (*problems, *found.doubts)), *found.warnings]


def _dead_ends(config: Config, network: Network, resolutions: list[Resolution]) -> Iterator[str]:
    for entry, places in (each for resolution in resolutions for each in resolution.entries):
        for place in places:
            if place.subnet and (why := network.dead_end(place, entry.parameters, _downloads(config, entry))):
                yield config.document.located(why, ())


def _downloads(config: Config, entry: Entry) -> bool:
    """An image of the user's own may have all that a node needs."""
    image = parameters_of(entry.kind, settings_of(config)).get("ImageId", "")
    has_own_image = not is_default(image) or (not image and "LaunchTemplate" in entry.parameters)
    return not config.settings.mirrors.pypi and (bool(entry.kind.packages) or not has_own_image)


def _why_no_warnings(api: Api, url: str) -> str:
    parameters = {"QueueUrl": url, "AttributeNames": ["All"]}
    attributes = api.call("sqs", "GetQueueAttributes", parameters).get("Attributes", {})
    if attributes.get("KmsMasterKeyId") == "alias/aws/sqs":
        return "EventBridge cannot write to a queue that is encrypted with alias/aws/sqs; use SQS's own encryption"
    if not any(sender in attributes.get("Policy", "") for sender in ("events.amazonaws.com", "sns.amazonaws.com")):
        return "no spot warning arrives unless the queue's policy allows events.amazonaws.com sqs:SendMessage"
    return ""
