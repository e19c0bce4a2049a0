"""Several providers in one cluster."""

import threading
from dataclasses import replace
from unittest.mock import Mock

import pytest

from autoscaler.api.status import describe_status
from autoscaler.control import resolver
from autoscaler.control.calls import ThreadedCalls
from autoscaler.control.ledger import Ledger
from autoscaler.control.ports.provider import Misconfigured
from autoscaler.model.demand import Request, Shape
from autoscaler.model.errors import BadInput
from autoscaler.model.labels import Selector
from autoscaler.service.identity import claim_for_cluster
from autoscaler.service.plugins import read_config
from autoscaler.service.state_folder import StateFolder
from tests.support.fakes import FakeCloudWithLease
from tests.support.world import HangingCalls, World, failing, once, shape, types

PROVIDERS = {"campus": "local", "cloud": "local"}
TYPES = types(s={"provider": "campus", "max_workers": 2}, l={"provider": "cloud"})


def two_sites(**settings):
    return World(TYPES, providers=PROVIDERS, **settings)


def filled(**settings):
    world = two_sites(**settings)
    world.submit(6, duration=300, CPU=4)
    world.run_to(200)
    assert world.alive() == ["l", "s", "s"]
    return world


def test_the_cheapest_is_filled_first_and_status_names_each_nodes_provider():
    world = two_sites()
    world.submit(2, CPU=4)
    world.run_to(100)
    world.submit(CPU=4)
    world.run_to(200)
    nodes = [(node["type"], node["provider"]) for node in describe_status(world.loop)["nodes"]]
    assert nodes == [("s", "campus"), ("s", "campus"), ("l", "cloud")]


def test_work_selects_a_provider_and_the_limits_cover_both():
    world = two_sites(max_workers=2)
    in_the_cloud = Shape(shape(CPU=1).resources, Selector.parse({"provider": "cloud"}))
    world.requests.put(Request("r", ((in_the_cloud, 1),), priority=1), None)
    world.run_to(100)
    world.submit(40, CPU=4)
    world.run_to(300)
    assert len(world.alive()) == 2 and world.cloud.launched[0] == "l"


@pytest.mark.parametrize("down", ["campus", "cloud"])
def test_an_outage_touches_no_node_of_the_other_and_none_of_its_own_even_through_a_restart(down):
    world = filled()
    world.sites[down].fault = failing("list", "launch", "terminate", "resolve")
    world.restart()
    world.run_for(1200)
    assert world.alive() == (["s", "s"] if down == "campus" else ["l"])
    assert len(world.loop.view.nodes) == len(world.alive()) and f"{down}: the provider cannot list" in world.problems()
    world.sites[down].fault = lambda *_: None
    world.run_for(400)
    assert (world.alive(), world.problems()) == ([], "")


def test_work_goes_elsewhere_after_a_minute_of_outage_and_not_for_one_failed_listing():
    world = two_sites()
    world.run_to(10)
    world.sites["campus"].fault = once(ConnectionError(), ("list", "before"))
    world.submit(CPU=4)
    world.run_to(100)
    assert world.alive() == ["s"]
    world.sites["campus"].fault = failing("list", "launch")
    world.submit(CPU=4)
    world.run_for(50)
    assert world.alive() == ["s"]
    world.run_for(120)
    assert (world.alive(), world.engine.pending) == (["l", "s"], [])


def test_an_empty_listing_of_one_is_no_loss_of_the_others_nodes():
    world = filled()
    world.sites["cloud"].list = list
    world.engine.pending.clear()
    world.run_for(60)
    assert (len(world.loop.view.nodes), len(world.cloud.launched)) == (3, 3)


def test_nothing_is_bought_until_each_has_answered_once():
    world, calls = two_sites(), HangingCalls()
    submit = calls._submit
    calls._submit = lambda lane, call: [] if call == world.sites["campus"].list else submit(lane, call)
    world.restart(calls)
    world.submit(CPU=8)
    world.run_to(100)
    assert world.alive() == []
    world.run_to(150)
    assert world.alive() == ["l"]


def test_a_refusal_of_everything_holds_back_that_provider_alone():
    world = two_sites()
    world.sites["campus"].fault = once(Misconfigured("no account", "all"), ("launch", "before"))
    world.submit(CPU=4)
    world.run_to(20)
    assert world.alive() == ["l"]


def test_a_lease_that_cannot_be_read_holds_back_its_own_provider_and_anothers_lease_holds_back_all():
    world = two_sites(cloud_class=FakeCloudWithLease)
    world.run_to(10)
    other = world.second_loop()
    other.request(1, CPU=4)
    other.run_for(20)
    assert world.alive() == []
    world.cloud.fault = failing("lease")
    world.submit(6, CPU=4)
    world.run_for(200)
    assert world.alive() == ["s", "s"]


@pytest.mark.parametrize(("is_taken", "left"), [(False, ["l"]), (True, ["l", "s", "s"])])
def test_so_it_is_with_drains_and_terminations(is_taken, left):
    world = filled(cloud_class=FakeCloudWithLease, interval=20, idle_timeout=0)
    world.run_to(320)
    if is_taken:
        world.cloud.lease = replace(world.cloud.lease, holder="another")
    else:
        world.cloud.fault = failing("lease")
    world.run_for(100)
    assert (world.alive(), world.states()) == (left, ["ready"] * len(left))


@pytest.mark.parametrize(("error", "bought"), [(ConnectionError(), "l"), (Misconfigured("not permitted"), "s")])
def test_a_lease_that_fails_for_a_minute_is_an_outage_and_one_that_is_not_permitted_is_none(error, bought):
    catalogue = types(s={"provider": "cloud"}, l={"provider": "campus"})
    world = World(catalogue, providers=PROVIDERS, cloud_class=FakeCloudWithLease, interval=20)
    world.cloud.read_lease = Mock(side_effect=error)
    world.run_to(80)
    world.submit(CPU=4)
    world.tick()
    assert world.alive() == [bought]


def test_nothing_is_bought_anywhere_before_the_lease_has_been_read():
    world = two_sites(cloud_class=FakeCloudWithLease, interval=20)
    world.restart(HangingCalls({"lease"}))
    world.submit(CPU=4)
    world.run_to(60)
    assert world.alive() == []


def test_a_termination_is_not_tried_again_while_its_providers_lease_cannot_be_read():
    world = filled(cloud_class=FakeCloudWithLease, interval=20, idle_timeout=0)
    world.cloud.fault = failing("terminate")
    world.run_to(400)
    world.cloud.fault = failing("lease")
    world.run_for(40)
    assert world.alive() == ["l"]


def test_each_is_asked_to_terminate_only_its_own():
    world, asked = filled(interval=20, idle_timeout=0), {}
    for name, site in world.sites.items():
        site.terminate = lambda ids, name=name: asked.update({name: len(ids)})
    world.run_to(400)
    assert asked == {"campus": 2, "cloud": 1}


def test_a_node_stays_with_its_provider_when_its_type_moves_to_another():
    world = filled(interval=20, max_replacing=0, idle_timeout=3600)
    world.edit(types(s={"provider": "cloud"}, l={"provider": "cloud"}))
    world.run_for(400)
    assert (world.log("lost"), world.problems()) == ([], "")


def test_two_providers_on_one_site_take_each_instance_once():
    world = two_sites()
    for site in world.sites.values():
        site.list = world.cloud.list
    world.submit(6, CPU=4)
    world.run_to(200)
    world.ledger = Ledger()
    world.restart(adopt=True)
    world.run_for(100)
    assert sorted((n.type_name, n.provider) for n in world.loop.view.nodes) == [("l", "cloud"), *[("s", "campus")] * 2]


def test_one_that_hangs_in_a_look_up_holds_up_no_other(monkeypatch):
    monkeypatch.setattr(resolver, "_PATIENCE", 0.5)
    world, released = two_sites(), threading.Event()
    world.sites["campus"].fault = lambda call, moment: call == "resolve" and released.wait()
    resolving = resolver.Resolver(world.sites, ThreadedCalls())
    resolved = resolving.resolve(world.config, True)
    assert ([each.name for each in resolved.types], resolved.unusable) == (["l"], {"s": "campus: no answer yet"})
    released.set()
    monkeypatch.undo()
    assert resolving.resolve(world.config, True).unusable == {}


def test_an_edit_that_adds_a_provider_waits_for_the_next_start():
    world = filled()
    world.edit({**TYPES, "g1": {"resources": {"GPU": 1}, "provider": "gpus"}}, providers={**PROVIDERS, "gpus": "local"})
    world.run_for(20)
    assert list(world.loop.view.cluster.catalogue.types) == ["s", "l"] and "next start" in world.log()[-1]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"provider": "local"}, "providers: cannot be used together with `provider`"),
        ({"available_instance_types": types("s")}, r"s\.provider: expected one of campus, cloud$"),
        ({"available_instance_types": types(s={"provider": "clod"})}, "did you mean cloud"),
        ({"providers": {"campus": "local", "cloud": {"type": "local", "regon": 1}}}, r"providers\.cloud\.regon"),
        ({"providers": {"campus": "local", "cloud": "locl"}}, r"providers\.cloud\.type: .*did you mean local"),
        ({"providers": {"../x": "local"}}, "expected up to 32 letters"),
        ({"head": {}}, "head: `up` takes one `provider`"),
    ],
)
def test_a_mistake_is_named_where_it_is(written, message):
    with pytest.raises(BadInput, match=message):
        read_config({"providers": PROVIDERS, "available_instance_types": TYPES, **written})


class TestChangingProviders:
    def claim(self, ledger, **written):
        first = {"provider": next(iter(written["providers"]))} if "providers" in written else {}
        config = read_config({"available_instance_types": types(s=first), **written})
        claim_for_cluster(ledger, config, StateFolder("default"))
        return set(ledger.read("nodes", lambda _, row: row["provider"]).values())

    @pytest.fixture
    def ledger(self):
        """As the first release left it: its nodes name no provider."""
        world = World(engine=False)
        world.request(1, CPU=1)
        world.run_to(100)
        world.ledger.write([("facts", "cluster", ["default", "slurm", None])])
        return world.ledger

    def test_one_can_be_named_renamed_and_joined_by_others(self, ledger):
        assert self.claim(ledger, provider="slurm") == {"slurm"}
        assert self.claim(ledger, providers={"here": "local", "campus": "slurm", "lab": "slurm"}) == {"campus"}
        assert self.claim(ledger, provider="slurm") == {"slurm"}

    def test_one_with_nodes_cannot_be_left_out(self, ledger):
        with pytest.raises(BadInput, match="has running nodes of cluster default slurm"):
            self.claim(ledger, providers={"a": "local", "b": "sge"})

    def test_nor_can_it_change_places_with_another_of_its_type(self, ledger):
        self.claim(ledger, providers={"campus": "slurm", "lab": "slurm"})
        with pytest.raises(BadInput, match=r"has running nodes.*restore the name and place of the provider campus"):
            self.claim(ledger, providers={"lab": "slurm", "campus": "slurm"})


def test_a_type_is_removed_also_while_its_provider_cannot_look_types_up():
    world = World(types(s={"provider": "campus", "min_workers": 1}, l={"provider": "cloud"}), providers=PROVIDERS)
    world.run_to(100)
    world.sites["campus"].fault = failing("resolve")
    world.edit(types(l={"provider": "cloud"}))
    world.run_for(100)
    assert (world.alive(), list(world.loop.view.cluster.catalogue.types)) == ([], ["l"])


def test_an_order_is_not_sent_again_for_a_type_whose_edit_could_not_be_looked_up():
    world = two_sites()
    world.sites["campus"].fault = failing("launch")
    world.submit(CPU=4)
    world.run_to(5)
    assert [each.order.type_name for each in world.loop.state.fleet.orders.values()] == ["s"]
    world.sites["campus"].fault = failing("resolve")
    world.edit({**TYPES, "s": {**TYPES["s"], "node_config": {"ImageId": "mended"}}})
    world.run_for(600)
    assert world.cloud.launched == ["l"]
