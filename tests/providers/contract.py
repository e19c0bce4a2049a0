"""What every provider must do. A provider's tests subclass this, and give the fixtures `new_provider` and `kind`.

`new_provider()` makes a provider for one and the same cluster, as a restart would; `new_provider("other")` makes one
for another cluster on the same cloud or queue. `kind` is a resolved type.
"""

import json
import uuid

import pytest

from autoscaler.control.ports.provider import Order, Phase
from tests.support.processes import wait_for


def order_for(provider, kind, count=1, join_script=""):
    request = json.loads(json.dumps(provider.prepare(kind, kind.offerings[0], join_script)))
    return Order(uuid.uuid4().hex, "owner-1", kind.name, kind.fingerprint, kind.offerings[0], count, request)


def alive(provider):
    return {each.id: each for each in provider.list() if each.phase not in (Phase.ENDING, Phase.ENDED)}


class ProviderContract:
    @pytest.fixture
    def provider(self, new_provider):
        provider = new_provider()
        yield provider
        provider.terminate(list(alive(provider)))

    def test_a_new_cluster_is_empty(self, provider):
        assert list(provider.list()) == []

    def test_instances_are_found_again_after_a_restart_with_their_tags(self, provider, new_provider, kind):
        order = order_for(provider, kind, count=2)
        launched = {each.id for each in provider.launch(order)}
        restarted = new_provider()
        assert len(launched) == 2
        wait_for(lambda: set(alive(restarted)) == launched)
        tags = {(each.token, each.owner, each.type_name, each.fingerprint) for each in alive(restarted).values()}
        assert tags == {(order.token, "owner-1", kind.name, kind.fingerprint)}

    def test_an_instance_comes_to_run(self, provider, kind):
        provider.launch(order_for(provider, kind))
        assert wait_for(lambda: [each.phase for each in alive(provider).values()] == [Phase.RUNNING])

    def test_a_replay_starts_nothing(self, provider, new_provider, kind):
        order = order_for(provider, kind, count=2)
        first = {each.id for each in provider.launch(order)}
        assert {each.id for each in new_provider().launch(order)} == first
        assert set(alive(provider)) == first

    def test_terminating_ends_only_what_is_named_and_may_be_repeated(self, provider, kind):
        ended, spared = (each.id for each in provider.launch(order_for(provider, kind, count=2)))
        provider.terminate([ended])
        wait_for(lambda: set(alive(provider)) == {spared})
        provider.terminate([])
        assert set(alive(provider)) == {spared}
        provider.terminate([ended, spared])
        wait_for(lambda: not alive(provider))

    def test_another_clusters_instances_are_not_listed(self, provider, new_provider, kind):
        other = new_provider("other")
        theirs = [each.id for each in other.launch(order_for(other, kind))]
        try:
            assert list(provider.list()) == []
        finally:
            other.terminate(theirs)
