"""Reads and writes the cluster's objects in its S3 bucket."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from autoscaler.providers.aws.account import key_prefix
from autoscaler.providers.aws.api import Api, Json
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.lookups import batches

_DELETED_A_CALL = 1000


@dataclass(frozen=True)
class Store:
    api: Api
    bucket: str
    cluster_name: str

    @property
    def prefix(self) -> str:
        return key_prefix(self.cluster_name)

    def get(self, key: str) -> bytes | None:
        return self.get_with_etag(key)[0]

    def get_with_etag(self, key: str) -> tuple[bytes | None, str]:
        try:
            answer = self.api.call("s3", "GetObject", self._at(key))
        except AwsError as error:
            # S3 says that a key is missing only to those who may list the whole bucket.
            if error.code in ("NoSuchKey", "NoSuchBucket") or (error.is_denied and not any(self.list(key))):
                return None, ""
            raise
        return answer["Body"].read(), answer.get("ETag", "")

    def get_json(self, key: str) -> Any:
        data = self.get(key)
        return json.loads(data) if data else None

    def put(self, key: str, data: bytes, **conditions: str) -> None:
        self.api.call("s3", "PutObject", {**self._at(key), "Body": data, **conditions})

    def list(self, start: str) -> Iterator[Json]:
        """Each has `Name`, the rest of its key."""
        parameters = {"Bucket": self.bucket, "Prefix": self.prefix + start}
        for each in self.api.pages("s3", "ListObjectsV2", parameters, "Contents"):
            yield {**each, "Name": each["Key"].removeprefix(self.prefix + start)}

    def delete(self, keys: Iterable[str]) -> None:
        for batch in batches([{"Key": self.prefix + key} for key in keys], _DELETED_A_CALL):
            parameters = {"Bucket": self.bucket, "Delete": {"Objects": batch, "Quiet": True}}
            # The call succeeds even where no key could be deleted.
            for failed in self.api.call("s3", "DeleteObjects", parameters).get("Errors", ()):
                raise AwsError("DeleteObjects", failed["Code"], f"{failed['Key']}: {failed.get('Message', '')}")

    def _at(self, key: str) -> Json:
        return {"Bucket": self.bucket, "Key": self.prefix + key}
