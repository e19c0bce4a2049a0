"""Reads the SSM parameter that tells the loop what `up` made or chose."""

import json
from dataclasses import asdict, dataclass, fields

from autoscaler.model.errors import AutoscalerError
from autoscaler.providers.aws.account.names import record_name
from autoscaler.providers.aws.api import Api
from autoscaler.providers.aws.errors import AwsError


@dataclass(frozen=True)
class Record:
    """What the cluster uses beyond what its file names. A field is empty where the file names its own."""

    security_groups: tuple[str, ...] = ()
    vpc: str = ""
    key_name: str = ""
    head_profile: str = ""
    node_profile: str = ""
    bucket: str = ""
    queue: str = ""


@dataclass(frozen=True)
class Stored:
    record: Record
    named_buckets: tuple[str, ...] = ()
    """Every bucket that the file has named, so that the cluster's keys are found after it names another."""

    def text(self) -> str:
        return json.dumps({**asdict(self.record), "named_buckets": self.named_buckets})

    @classmethod
    def parse(cls, text: str) -> "Stored | None":
        """Keys that a later version adds are ignored."""
        try:
            written = json.loads(text)
            lists = {key: written.get(key, []) for key in ("security_groups", "named_buckets")}
        except (ValueError, AttributeError):
            return None
        texts = {each.name: written.get(each.name, "") for each in fields(Record) if each.name not in lists}
        if not all(map(_is_texts, (*lists.values(), list(texts.values())))):
            return None
        return cls(Record(tuple(lists["security_groups"]), **texts), tuple(lists["named_buckets"]))


def _is_texts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def read_record(api: Api, cluster_name: str) -> Record | None:
    """None also if it is denied: a policy that was written before there was a record does not allow the call."""
    name = record_name(cluster_name)
    try:
        answer = api.call("ssm", "GetParameter", {"Name": name}, retry_if=lambda _: False)
    except AwsError as error:
        if error.code == "ParameterNotFound" or error.is_denied:
            return None
        raise
    if not (stored := Stored.parse(answer["Parameter"]["Value"])):
        raise AutoscalerError(f"the SSM parameter {name} is not as `autoscaler up` wrote it; run `up` again")
    return stored.record
