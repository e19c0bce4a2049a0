"""Makes the bucket and role that nodes cannot do without, for a loop that `up` did not start."""

import gzip
from collections.abc import Sequence

from autoscaler.config.cluster import Config
from autoscaler.control.journal import log
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.providers.aws.account import Account, Denied, Needs, Record
from autoscaler.providers.aws.catalogue import Entry, settings_of
from autoscaler.providers.aws.defaults import named_profile
from autoscaler.providers.aws.errors import AwsError
from autoscaler.providers.aws.node_config import parameters_of
from autoscaler.providers.aws.peers import Peer, differences
from autoscaler.providers.aws.settings import Settings

# Compressed. What user data has left beside the tools and the longest join script.
_ROOM_FOR_SET_UP = 3000


def provide(account: Account, config: Config, peers: Sequence[Peer], record: Record, has_secrets: bool) -> Record:
    """For all providers in the region, since they share what is made."""
    entries = [entry for peer in peers for entry in peer.entries]
    settings, has_bucket = config.settings, bool(settings_of(config).bucket or record.bucket)
    has_files = bool(settings.files or settings.synced_files)
    bare = [each for each in entries if not named_profile(each.parameters)]
    reasons = {
        "`files` reach nodes through a bucket": has_files and not has_bucket,
        "nodes need a role in order to read the cluster's bucket": bool(bare and (has_bucket or has_files)),
        "nodes need a role in order to read the engine's secrets": has_secrets
        and any(_has_no_credentials(peer.settings, each) for peer in peers for each in peer.entries),
    }
    needed = [
        reason for reason, holds in reasons.items() if holds and ("role" not in reason or not record.node_profile)
    ]
    if bare and (needed or record.node_profile) and (keys := differences([peer.settings for peer in peers])):
        raise BadInput(f"providers in one region share their nodes' role, so give them the same {' and '.join(keys)}")
    if not needed and (has_bucket or not any(map(_is_long, entries))):
        return record
    reason = needed[0] if needed else "the set-up is too long for user data, and reaches nodes through a bucket"
    if record.head_profile or record.security_groups:
        raise BadInput(f"{reason}; `autoscaler up` has prepared this cluster, so run that again")
    named = tuple(filter(None, (named_profile(each.parameters) for each in entries)))
    try:
        plan = account.plan(Needs(node_profiles=named, needs_node_profile=bool(bare), has_head=False))
        log.info("%s, so the account is prepared; `autoscaler down --all` removes what is made", reason)
        for step in plan.steps:
            log.info("%s", step.description)
            step.run()
    except Denied as error:
        if not needed:
            return record  # it may fit after all, and a launch says so if it does not
        raise AutoscalerError(f"{reason}. {error}") from None
    for warning in plan.warnings:
        log.warning("%s", warning)
    return plan.record()


def update_rule(account: Account) -> None:
    try:
        account.update_rule()
    except AwsError as error:
        log.info("the EventBridge rule was not checked, and may send only spot warnings (%s)", error)


def _has_no_credentials(settings: Settings, entry: Entry) -> bool:
    """An image of the user's own may hold some, and so may anything that mentions AWS."""
    written = parameters_of(entry.kind, settings)
    has_own_image = written.get("ImageId", "").startswith(("ami-", "resolve:")) or "LaunchTemplate" in written
    return not named_profile(entry.parameters) and not has_own_image and "aws" not in _set_up(entry).lower()


def _is_long(entry: Entry) -> bool:
    text = _set_up(entry).encode()
    return len(text) > _ROOM_FOR_SET_UP and len(gzip.compress(text)) > _ROOM_FOR_SET_UP


def _set_up(entry: Entry) -> str:
    return "\n".join([entry.parameters.get("UserData", ""), *entry.kind.setup_commands, *entry.kind.packages])
