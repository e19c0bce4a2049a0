"""Writes and removes the SSM parameter that tells the loop what `up` made or chose."""

from autoscaler.providers.aws.account.calls import Calls
from autoscaler.providers.aws.account.denial import on_denial
from autoscaler.providers.aws.account.names import record_name
from autoscaler.providers.aws.account.plan import Plan, Step
from autoscaler.providers.aws.account.record import Record, Stored

_MISSING = ("ParameterNotFound", "InvalidResourceId")


class Recording:
    def __init__(self, calls: Calls) -> None:
        self._calls, self._name = calls, record_name(calls.names.cluster)

    def steps(self, plan: Plan, is_changing: bool) -> list[Step]:
        """`is_changing` says that other steps come first, whose ids are not known yet."""
        former = stored.named_buckets if (stored := Stored.parse(self._claimed() or "")) else ()
        buckets = tuple(name for name in dict.fromkeys((*former, self._calls.settings.bucket)) if name)
        if not is_changing and stored == Stored(plan.record(), buckets):
            return []

        def store() -> None:
            self._put(Stored(plan.record(), buckets).text())

        return [Step(f"record what the cluster uses in SSM parameter {self._name}", store)]

    def stored_if_readable(self) -> Stored:
        """Empty unless the parameter is ours, and whole."""
        stored = None
        with on_denial(lambda _: None):
            text, tags = self._read()
            stored = Stored.parse(text or "") if self._calls.is_ours(tags) else None
        return stored or Stored(Record())

    def removal(self) -> list[Step]:
        def delete() -> None:
            self._calls.send("ssm:DeleteParameter", {"Name": self._name}, accept=_MISSING)

        _, tags = self._read()
        return [Step(f"delete SSM parameter {self._name}", delete)] if self._calls.is_ours(tags) else []

    def _read(self) -> tuple[str | None, list[dict[str, str]]]:
        if not (found := self._calls.send("ssm:GetParameter", {"Name": self._name}, accept=_MISSING)):
            return None, []
        resource = {"ResourceType": "Parameter", "ResourceId": self._name}
        tags = self._calls.send("ssm:ListTagsForResource", resource, accept=_MISSING)
        return (found["Parameter"]["Value"], tags.get("TagList", [])) if tags else (None, [])

    def _claimed(self) -> str | None:
        text, tags = self._read()
        if text is not None:
            self._calls.require_ours(f"SSM parameter {self._name}", tags)
        return text

    def _put(self, text: str) -> None:
        """SSM takes tags only for a new parameter, and keeps them when it is overwritten."""
        parameter = {"Name": self._name, "Value": text, "Type": "String"}
        if (found := self._claimed()) is None:
            tagged = {**parameter, "Tags": self._calls.tags}
            if self._calls.send("ssm:PutParameter", tagged, accept=("ParameterAlreadyExists",)):
                return
            found = self._claimed()
        if found != text:
            self._calls.send("ssm:PutParameter", {**parameter, "Overwrite": True})
