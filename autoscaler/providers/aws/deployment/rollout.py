"""Plans and carries out one run of `up`."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from autoscaler.control.ports.provider import Head
from autoscaler.model.catalogue import InstanceType, PriceSource
from autoscaler.model.errors import BadInput
from autoscaler.model.values import format_bytes, format_price, plural
from autoscaler.providers.aws.account import Plan, Record
from autoscaler.providers.aws.boot_logs import BootLogs
from autoscaler.providers.aws.checks import before_up
from autoscaler.providers.aws.defaults import with_defaults
from autoscaler.providers.aws.deployment.cluster import Cluster
from autoscaler.providers.aws.deployment.login_key import login_key
from autoscaler.providers.aws.deployment.order import DescribeHead, HeadOrder
from autoscaler.providers.aws.deployment.survey import Survey
from autoscaler.providers.aws.deployment.watch import Watch, head_state
from autoscaler.providers.aws.file_list import sent_files
from autoscaler.providers.aws.online_checks import warnings_of
from autoscaler.providers.aws.request import for_offering
from autoscaler.providers.aws.store import Store
from autoscaler.providers.aws.supplies import node_settings, with_user_data
from autoscaler.providers.aws.uploads import Sent, Upload
from autoscaler.providers.aws.user_data import user_data
from autoscaler.providers.progress import Report


class Rollout:
    """Making one only reads. `lifetime` is for a head that serves one trial, and then ends itself."""

    def __init__(self, cluster: Cluster, describe: DescribeHead | None, lifetime: float = 0) -> None:
        self._cluster, self._lifetime, config = cluster, lifetime, cluster.config
        self._files = sent_files(config)
        self.head = self._found_head()
        self._survey = Survey(cluster.api, config, cluster.clock, sum(each.size for each in self._files.values()))
        self.order = HeadOrder(config, self._survey.head.kind, cluster.api.region, describe)
        self._key = login_key(config, cluster.account)
        self._plan = self._planned(self._key.public(makes=False))
        self._state = head_state(cluster.store, self.head.id) if self.head and cluster.store else {}
        self._type_name = self.head.type_name if self.head else self._survey.head.parameters["InstanceType"]
        self._price = self._survey.price_of(self._type_name)

    @property
    def place(self) -> str:
        return f"{self._cluster.api.region}, account {self._cluster.account.names.account}"

    @property
    def types(self) -> list[InstanceType]:
        return [each.kind for each in self._survey.workers]

    @property
    def reused(self) -> list[str]:
        return self._plan.reused

    @property
    def actions(self) -> list[str]:
        actions = [step.description for step in self._plan.steps]
        if self._files:
            files = [each for each in self._files.values() if each.is_file]
            size = format_bytes(sum(each.size for each in files))
            actions.append(f"send what has changed of {plural(len(files), 'file')} ({size})")
        if self.head is None:
            return [*actions, f"launch the head ({self._type_name}), with the engine and the loop"]
        if self.head.state not in ("pending", "running"):
            actions.append(f"start the head {self.head.id}, which is {self.head.state}")
        if self._state.get("setup_key") not in (None, self.order.setup_key):
            is_in_container = any("detected=()" in each for each in self._survey.head.kind.setup_commands)
            actions.append("run the head's edited set-up" + ", which restarts Ray in its container" * is_in_container)
        return [*actions, f"send the config to the head {self.head.id}"]

    @property
    def cost(self) -> str:
        settings, types = self._cluster.config.settings, self.types
        is_guess = self._survey.head.kind.price_source is PriceSource.ESTIMATE
        parts = [f"{'about ' * is_guess}{format_price(self._price)} for the head"]
        if floor := sum(kind.min_workers * kind.offerings[0].price for kind in types):
            parts.append(f"{format_price(floor)} for min_workers")
        limits = [settings.max_hourly_cost] if settings.max_hourly_cost is not None else []
        if settings.max_workers is not None:
            limits.append(settings.max_workers * max((kind.offerings[-1].price for kind in types), default=0))
        parts += [f"at most {format_price(min(limits))} for all workers"] if limits else []
        return f"{', '.join(parts)}; volumes and traffic are extra"

    @property
    def warnings(self) -> list[str]:
        found = [*self._survey.warnings, *warnings_of(before_up(self._cluster.config)), *self._plan.warnings]
        if self.head and self._state.get("machine") not in (None, self._fingerprint):
            found.append("the head's machine has been edited; that takes effect after `down` and `up`")
        python, has = self._cluster.config.settings.python, self._versions.get("python")
        if python and has and not f"{has}.".startswith(f"{python}."):
            found.append(f"the cluster keeps Python {has}; {python} takes effect after `down` and `up`")
        settings = self._cluster.config.settings
        cheapest = min((kind.offerings[0].price for kind in self.types), default=0)
        if settings.max_hourly_cost is not None and cheapest > settings.max_hourly_cost:
            found.append("max_hourly_cost is below the price of every type, so no worker will be launched")
        in_workdir = (f"{path}/".startswith(f"{settings.workdir}/") for path in self._files)
        if self._files and settings.workdir != "~" and not any(in_workdir):
            found.append(f"none of `files` is in the workdir, {settings.workdir}")
        return found

    def carry_out(self, report: Report) -> str:
        """Gives the head's id. From then on the head needs nothing of this machine."""
        cluster, record = self._cluster, self._prepare_account(report)
        store = cluster.store = cluster.store_of(record)
        assert store is not None
        if self._files:
            report.begin("send the files")
        files = Upload(store, "files", report.progress).send(self._files)
        report.end()
        report.begin("send the config and the loop's code")
        key = self._key.public(makes=True)
        sent = self.order.files(record, self._price, key, self._versions, may_buy=not self._lifetime)
        revision = Upload(store, "head").send(sent).revision
        report.end()
        head_id = self._start_head(store, record, report)
        self._sent = store, head_id, revision, files
        return head_id

    def wait(self, report: Report, state_dir: Path) -> None:
        cluster, (store, head_id, revision, files) = self._cluster, self._sent
        logs = BootLogs(cluster.api, state_dir, cluster.clock)
        watch = Watch(store, cluster.machine, logs, cluster.clock, cluster.sleep)
        watch.head(head_id, revision, report, cluster.config.document.source)
        self._await_workers(watch, files, report)

    @property
    def _versions(self) -> dict[str, str]:
        """A head that has never come up has no work to keep, and may have failed for its versions."""
        return dict(self._state.get("versions", {})) if self._state.get("has_served") else {}

    @property
    def _fingerprint(self) -> str:
        head, settings = self._survey.head.kind, self._cluster.settings
        return hashlib.sha256(json.dumps([head.node_config, settings.run_as], sort_keys=True).encode()).hexdigest()[:16]

    def _found_head(self) -> Head | None:
        machine, name = self._cluster.machine, self._cluster.name
        if (head := machine.find()) is None and machine.workers:
            raise BadInput(
                f"cluster {name} has {plural(len(machine.workers), 'instance')} and no head: another loop runs it, or "
                "its head has gone. End them with `autoscaler down`, or choose another cluster_name"
            )
        return head

    def _planned(self, public_key: str) -> Plan:
        needs = replace(self._survey.needs(public_key), keeps_key=self.head is not None)
        if needs.public_key == "":
            raise BadInput(
                f"the public key of {self._key.path} cannot be derived; save it under the same name plus .pub"
            )
        return self._cluster.account.plan(needs)

    def _prepare_account(self, report: Report) -> Record:
        said = set(self._plan.warnings)
        if not self._key.path.exists():
            self._plan = self._planned(self._key.public(makes=True))
        for step in self._plan.steps:
            report.begin(step.description.partition(" (")[0])
            step.run()
            report.end()
        for warning in self._plan.warnings:
            if warning not in said:
                report.warn(warning)
        return self._plan.record()

    def _start_head(self, store: Store, record: Record, report: Report) -> str:
        if self.head is None:
            report.begin("launch the head")
            head_id = self._launch(store, record)
        else:
            head_id = self.head.id
            if self.head.state not in ("pending", "running"):
                report.begin("start the head")
                self._cluster.machine.start(self.head)
        report.end()
        return head_id

    def _launch(self, store: Store, record: Record) -> str:
        cluster, head = self._cluster, self._survey.head_with_groups()
        parameters = with_defaults(head.parameters, record.security_groups, record.key_name, record.head_profile)
        # Its disk holds the ledger, so a shutdown from inside keeps it. EC2 cannot stop a one-time spot instance.
        if not self._lifetime and "InstanceMarketOptions" not in parameters:
            parameters.setdefault("InstanceInitiatedShutdownBehavior", "stop")
        node = node_settings(cluster.api, cluster.settings, store)
        node = replace(node, role="head", lifetime=self._lifetime, machine=self._fingerprint)
        parameters = with_user_data(parameters, user_data(node, "", "", parameters.get("UserData", "")), store)
        requests = {offering: for_offering(parameters, offering) for offering in head.kind.offerings}
        return cluster.machine.launch(store, self._fingerprint, requests)

    def _await_workers(self, watch: Watch, files: Sent, report: Report) -> None:
        if self.head and self._files and self._cluster.machine.workers:
            report.begin("wait for the workers to take the files")
            late = watch.workers(files.revision, files.new_bytes)
            report.end()
            if late:
                report.warn(f"{plural(len(late), 'worker')} may have the old files; see `autoscaler logs {late[0]}`")
