"""The cluster's private bucket, and its keys in a bucket that the user names."""

from collections.abc import Callable
from functools import partial

from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.providers.aws.account.calls import Calls
from autoscaler.providers.aws.account.documents import NamedRoles, compact, grants, is_same
from autoscaler.providers.aws.account.names import key_prefix
from autoscaler.providers.aws.account.permissions import document
from autoscaler.providers.aws.account.plan import Plan, Step
from autoscaler.providers.aws.account.scope import Scope
from autoscaler.providers.aws.api import Json
from autoscaler.providers.aws.errors import AwsError

_EXPIRING, _DAYS = ("logs/", "nodes/", "scripts/"), 30
_PRIVATE = dict.fromkeys(("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"), True)
_MISSING = ("NoSuchBucket",)
_NOT_READY = (*_MISSING, "OperationAborted")


class Bucket:
    """The tag goes on last, so a bucket that has it is whole. One with no tags and no keys was left half made."""

    def __init__(self, calls: Calls) -> None:
        self._calls, self._name, self._prefix = calls, calls.names.bucket, key_prefix(calls.names.cluster)
        # Bucket names are global, so another account could take this one and let us write to it.
        self._own = {"Bucket": self._name, "ExpectedBucketOwner": calls.names.account}

    def steps(self, scope: Scope, named: NamedRoles | None, plan: Plan) -> list[Step]:
        if self._calls.settings.bucket:
            self._check_named(self._calls.settings.bucket, plan)
            return []
        plan.note(bucket=self._name)
        policy, tags = self._policy(scope, named or {}), self._claimed()
        if not tags:
            verb = "create" if tags is None else "finish creating"
            about = f"private; logs and scripts expire after {_DAYS} days"
            return [Step(f"{verb} bucket {self._name} ({about})", partial(self._create, policy))]
        if not (changes := self._changes(policy, keeps_policy=named is None)):
            plan.reused.append(f"bucket {self._name}")
        return [Step(f"set the {what} of bucket {self._name}", run) for what, run in changes.items()]

    def removal(self, is_named: bool) -> list[Step]:
        """`is_named` says that the file has named a bucket with our name, which is then ours only if it has the tag."""
        tags = self._tags()
        if tags is None or not (self._calls.is_ours(tags) or (not is_named and self._is_half_made(tags))):
            return []
        top = self._calls.send("s3:ListObjectsV2", {**self._own, "Delimiter": "/"})
        below = self._calls.send("s3:ListObjectsV2", {**self._own, "Delimiter": "/", "Prefix": "autoscaler/"})
        entries = {
            each.get("Key") or each["Prefix"]
            for page in (top, below)
            for each in (*page.get("Contents", ()), *page.get("CommonPrefixes", ()))
        }
        if entries <= {"autoscaler/", self._prefix}:
            return [Step(f"delete bucket {self._name}, with the cluster's files and logs", self._delete)]
        description = f"delete {self._prefix} in bucket {self._name}, which stays because it has other keys"
        return [Step(description, partial(self._delete_keys, self._own))]

    def removal_of_keys(self, name: str) -> list[Step]:
        """For a bucket that is the user's."""
        if not self._first_key(name).get("Contents"):
            return []
        return [Step(f"delete {self._prefix} in bucket {name}", partial(self._delete_keys, {"Bucket": name}))]

    def _first_key(self, name: str) -> Json:
        parameters = {"Bucket": name, "Prefix": self._prefix, "MaxKeys": 1}
        return self._calls.send("s3:ListObjectsV2", parameters, accept=_MISSING)

    def _check_named(self, name: str, plan: Plan) -> None:
        if not (answer := self._first_key(name)):
            raise BadInput(f"provider.bucket names {name}, which does not exist; make it, or leave the key out")
        plan.reused.append(f"bucket {name}, under {self._prefix}")
        own = self._calls.names.region
        region = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", own)
        if region != own:
            plan.warnings.append(f"bucket {name} is in {region}, not in {own}; name one in the cluster's region")

    def _tags(self) -> list[dict[str, str]] | None:
        """None if there is no bucket."""
        try:
            return list(self._calls.send("s3:GetBucketTagging", self._own, accept=("NoSuchTagSet",)).get("TagSet", ()))
        except AwsError as error:
            if error.code in _MISSING:
                return None
            if error.is_denied:
                detail = f"{error.detail} (S3 says this too if another account has a bucket named {self._name})"
                raise AwsError("GetBucketTagging", error.code, detail, error.status) from None
            raise

    def _is_half_made(self, tags: list[dict[str, str]]) -> bool:
        return not tags and not self._calls.send("s3:ListObjectsV2", {**self._own, "MaxKeys": 1}).get("Contents")

    def _claimed(self) -> list[dict[str, str]] | None:
        if (tags := self._tags()) is not None and not self._is_half_made(tags):
            self._calls.require_ours(f"bucket {self._name}", tags, "provider.bucket")
        return tags

    def _policy(self, scope: Scope, named: NamedRoles) -> Json | None:
        parts = list(grants(named, scope, "objects"))
        if not self._calls.api.endpoint_url:
            arn = f"arn:{self._calls.names.partition}:s3:::{self._name}"
            refused = {"Effect": "Deny", "Principal": "*", "Action": "s3:*", "Resource": [arn, f"{arn}/*"]}
            parts.append({**refused, "Condition": {"Bool": {"aws:SecureTransport": "false"}}})
        return document(parts) if parts else None

    def _changes(self, policy: Json | None, keeps_policy: bool) -> dict[str, Callable[[], None]]:
        def read(what: str, missing: str) -> Json:
            return self._calls.send(f"s3:Get{what}", self._own, accept=(missing,))

        changes: dict[str, Callable[[], None]] = {}
        block = read("PublicAccessBlock", "NoSuchPublicAccessBlockConfiguration")
        if block.get("PublicAccessBlockConfiguration") != _PRIVATE:
            changes["block on public access"] = self._block_public_access
        if not keeps_policy and not is_same(read("BucketPolicy", "NoSuchBucketPolicy").get("Policy"), policy):
            changes["policy"] = partial(self._set_policy, policy)
        # Rules that exist are left, since the user may have chosen to keep logs for longer.
        if not read("BucketLifecycleConfiguration", "NoSuchLifecycleConfiguration").get("Rules"):
            changes["lifecycle rules"] = self._set_lifecycle
        return changes

    def _create(self, policy: Json | None) -> None:
        if tags := self._claimed():
            return
        if tags is None:
            region = self._calls.names.region
            # S3 refuses us-east-1 as a constraint, and needs one for every other region.
            where = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
            try:
                parameters = {"Bucket": self._name, **where}
                self._calls.send(
                    "s3:CreateBucket", parameters, accept=("BucketAlreadyOwnedByYou",), wait_out=_NOT_READY
                )
            except AwsError as error:
                if error.code != "BucketAlreadyExists":
                    raise
                message = f"another account has a bucket named {self._name}; name one of yours under provider.bucket"
                raise AutoscalerError(message) from None
        self._block_public_access()
        if policy:
            self._set_policy(policy)
        self._set_lifecycle()
        self._put("BucketTagging", Tagging={"TagSet": self._calls.tags})

    def _put(self, what: str, *also: str, **parameters: object) -> None:
        self._calls.send(f"s3:Put{what}", self._own | parameters, wait_out=(*_NOT_READY, *also))

    def _block_public_access(self) -> None:
        self._put("PublicAccessBlock", PublicAccessBlockConfiguration=_PRIVATE)

    def _set_policy(self, policy: Json | None) -> None:
        if policy:
            # S3 calls a role that it has not yet learnt of an invalid principal.
            self._put("BucketPolicy", "MalformedPolicy", Policy=compact(policy))
        else:
            self._calls.send("s3:DeleteBucketPolicy", self._own)

    def _set_lifecycle(self) -> None:
        expiry = {"Status": "Enabled", "Expiration": {"Days": _DAYS}}
        rules = [
            {"ID": f"expire-{each[:-1]}", "Filter": {"Prefix": self._prefix + each}, **expiry} for each in _EXPIRING
        ]
        self._put("BucketLifecycleConfiguration", LifecycleConfiguration={"Rules": rules})

    def _delete_keys(self, bucket: Json) -> None:
        listing = {**bucket, "Prefix": self._prefix}
        while found := self._calls.send("s3:ListObjectsV2", listing, accept=_MISSING).get("Contents"):
            keys = {"Objects": [{"Key": each["Key"]} for each in found], "Quiet": True}
            # The call succeeds even where no key could be deleted.
            for failed in self._calls.send("s3:DeleteObjects", {**bucket, "Delete": keys}).get("Errors", ()):
                raise AwsError("DeleteObjects", failed["Code"], f"{failed['Key']}: {failed.get('Message', '')}")

    def _delete(self) -> None:
        """A node that is shutting down may still write its log."""
        pauses = self._calls.pauses(60)
        while True:
            self._delete_keys(self._own)
            try:
                self._calls.send("s3:DeleteBucket", self._own, accept=_MISSING, wait_out=("OperationAborted",))
                return
            except AwsError as error:
                if error.code != "BucketNotEmpty" or not next(pauses, False):
                    raise
