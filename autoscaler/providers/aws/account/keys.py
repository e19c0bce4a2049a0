"""The key pair with which the user logs in to the head."""

from functools import partial
from pathlib import Path

from autoscaler.model.errors import BadInput
from autoscaler.providers.aws.account.calls import Calls
from autoscaler.providers.aws.account.names import digest
from autoscaler.providers.aws.account.plan import Needs, Plan, Step
from autoscaler.providers.aws.api import Json, filters
from autoscaler.providers.aws.tags import as_mapping

# EC2's own fingerprint is worked out differently for each type of key.
_DIGEST_TAG = "autoscaler:key"
_RAYS_MOST_PAIRS = 600


class Keys:
    def __init__(self, calls: Calls) -> None:
        self._calls, self._name = calls, calls.names.key_pair

    def rays(self) -> tuple[str, Path] | None:
        """The key pair of `ray up`, or None. Also None if the user or an earlier run chose another key for the head."""
        region, folder = self._calls.names.region, Path.home() / ".ssh"
        names = (f"ray-autoscaler{f'_{number}' if number else ''}_{region}" for number in range(_RAYS_MOST_PAIRS))
        files = {path.stem: path for path in folder.glob("ray-autoscaler_*.pem")}
        chosen, named = self._calls.settings.ssh_private_key, self._calls.settings.key_name
        if chosen:
            files = {name: path for name, path in files.items() if path == Path(chosen).expanduser()}
        if named:
            files = {name: path for name, path in files.items() if name == named}
        if not files or (not named and self._ours()):
            return None
        return next(((name, files[name]) for name in names if name in files and self._described(name)), None)

    def steps(self, needs: Needs, plan: Plan) -> list[Step]:
        if needs.public_key is None:
            return []
        if rays := self.rays():
            plan.note(key_name=rays[0])
            plan.reused.append(f"key pair {rays[0]}, which `ray up` made")
            return []
        if len(words := needs.public_key.split()) < 2 or "PRIVATE KEY" in needs.public_key:
            raise BadInput("expected a public key in OpenSSH's format, such as ssh-ed25519 AAAA...")
        key = " ".join(words[:2])
        plan.note(key_name=self._name)
        if not (found := self._described(self._name)):
            return [Step(f"import key pair {self._name}", partial(self._import, key))]
        self._require_ours(found)
        if as_mapping(found["Tags"]).get(_DIGEST_TAG) == digest(key) or needs.keeps_key:
            plan.reused.append(f"key pair {self._name}")
            return []
        plan.warnings.append(f"key pair {self._name} holds another key; instances that run now accept only that one")
        return [*self.removal(), Step(f"import key pair {self._name} with the new key", partial(self._import, key))]

    def removal(self) -> list[Step]:
        return [Step(f"delete key pair {self._name}", self._delete)] if self._ours() else []

    def _described(self, name: str) -> Json | None:
        found = self._calls.send("ec2:DescribeKeyPairs", filters(key_name=[name]))["KeyPairs"]
        return next((each for each in found if each["KeyName"] == name), None)

    def _ours(self) -> bool:
        return self._calls.is_ours((self._described(self._name) or {}).get("Tags", ()))

    def _require_ours(self, found: Json) -> None:
        self._calls.require_ours(f"key pair {self._name}", found.get("Tags", ()), "provider.key_name")

    def _import(self, key: str) -> None:
        tags = [*self._calls.tags, {"Key": _DIGEST_TAG, "Value": digest(key)}]
        parameters = {
            "KeyName": self._name,
            "PublicKeyMaterial": key.encode(),
            "TagSpecifications": [{"ResourceType": "key-pair", "Tags": tags}],
        }
        if not self._calls.send("ec2:ImportKeyPair", parameters, accept=("InvalidKeyPair.Duplicate",)):
            found = self._calls.send(
                "ec2:DescribeKeyPairs", {"KeyNames": [self._name]}, wait_out=("InvalidKeyPair.NotFound",)
            )
            self._require_ours(found["KeyPairs"][0])

    def _delete(self) -> None:
        self._calls.send("ec2:DeleteKeyPair", {"KeyName": self._name}, accept=("InvalidKeyPair.NotFound",))
