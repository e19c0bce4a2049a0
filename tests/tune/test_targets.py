import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscaler import BadInput
from autoscaler.model.amounts import Resources
from autoscaler.model.demand import Shape
from autoscaler.tune import ShareCapacity
from autoscaler.tune.reach import Reach
from autoscaler.tune.shares import Ladder, even_levels
from autoscaler.tune.targets import Target, TrialView, targets
from tests.support.capacities import capacity

TYPES = {"two": {"resources": {"CPU": 2}, "price": 0.1}, "four": {"resources": {"CPU": 4}, "price": 0.3}}


def cpus(amount):
    return Resources.of({"CPU": amount})


def ladder(first=1, step=1, at_most=0):
    return Ladder((Shape(cpus(first)),), cpus(step), cpus(at_most))


def running(name, node, level=0, first=1, **fields):
    return TrialView(name, level, running=True, held=[(node, cpus(first + level))], **fields)


def waiting(count):
    return [TrialView(f"w{number}", waiting=True) for number in range(count)]


def planned(now, trials, sizes=None, by_score=False):
    return targets(now, sizes or ladder(), trials, by_score)


def test_a_trial_grows_to_the_largest_type_and_never_to_a_sum_of_nodes():
    now = capacity(TYPES, [("a", "two", {})])
    assert planned(now, [running("t", "a", first=2)], ladder(2)) == {"t": Target(2, needs_reservation=True)}
    assert planned(now, [running("t", "a", first=2)], ladder(2, at_most=3)) == {"t": Target(1, needs_reservation=True)}
    assert planned(now, [running("t", "a", first=2)], ladder(2, step=3)) == {}


@pytest.mark.parametrize("limits", [{"max_workers": 1}, {"max_hourly_cost": 0.39}])
def test_no_growth_past_the_limits(limits):
    assert planned(capacity(TYPES, [("a", "two", {})], **limits), [running("t", "a", first=2)], ladder(2)) == {}


def test_room_beside_the_trial_is_used_before_a_node_is_bought():
    assert planned(capacity(TYPES, [("a", "four", {"CPU": 3})]), [running("t", "a")]) == {"t": Target(3)}


def test_other_programs_work_is_not_shared_out():
    now = capacity(TYPES, [("a", "four", {"CPU": 1})], max_workers=1)
    assert planned(now, [running("t", "a")]) == {"t": Target(1)}


def test_gpu_and_dedicated_types_are_not_bought_for_their_cpus():
    special = {"gpu": {"resources": {"CPU": 96, "GPU": 8}}, "own": {"resources": {"CPU": 64}, "dedicated": True}}
    now = capacity(TYPES | special, [("a", "two", {"CPU": 1})])
    assert planned(now, [running("t", "a")])["t"].level == 3


def test_two_trials_do_not_count_on_the_same_last_node():
    now = capacity(TYPES, [("a", "two", {}), ("b", "two", {})], max_workers=3)
    trials = [running("s", "a", first=2), running("t", "b", first=2)]
    assert planned(now, trials, ladder(2)) == {"s": Target(2, needs_reservation=True)}
    trials[1] = running("t", "b", first=2, reserved_level=2)
    assert planned(now, trials, ladder(2)) == {}


def test_the_best_trial_gets_the_room_and_a_worse_one_gives_it_up():
    roomy = capacity(TYPES, [("a", "four", {"CPU": 2})], max_workers=1)
    trials = [running("s", "a", score=1), running("t", "a", score=2)]
    assert planned(roomy, trials) == {"s": Target(1), "t": Target(1)}
    assert planned(roomy, trials, by_score=True) == {"t": Target(2)}
    full = capacity(TYPES, [("a", "four", {})], max_workers=1)
    assert planned(full, [running("s", "a", 2, score=1), trials[1]], by_score=True) == {"s": Target(0)}


def test_trials_shrink_for_waiting_ones_only_where_no_node_can_be_bought():
    nodes, large = [("a", "four", {})], running("t", "a", 3)
    assert planned(capacity(TYPES, nodes), [large, *waiting(70)]) == {}
    assert planned(capacity(TYPES, nodes, max_workers=1), [large, *waiting(1)]) == {"t": Target(1)}
    assert planned(capacity(TYPES, nodes, max_workers=1), [large, *waiting(70)]) == {"t": Target(0)}


def test_nothing_grows_while_trials_wait():
    now = capacity(TYPES, [("a", "four", {"CPU": 1})], max_workers=1)
    assert planned(now, [*(running(name, "a") for name in "rst"), *waiting(70)]) == {}


def test_a_group_grows_in_the_bundle_that_has_the_resource():
    base = Shape(cpus(1)), Shape(Resources.of({"CPU": 1, "GPU": 0.5}))
    sizes = Ladder(base, Resources.of({"GPU": 0.25}), Resources.of({"GPU": 1}))
    assert [shape.resources.plain() for shape in sizes.shapes(sizes.top)] == [{"CPU": 1}, {"CPU": 1, "GPU": 1}]
    assert sizes.level_of([shape.resources for shape in sizes.shapes(1)]) == 1


@settings(max_examples=40)
@given(st.lists(st.integers(1, 16), min_size=1, max_size=3), st.integers(1, 4), st.integers(1, 12))
def test_even_shares_use_up_the_limits_and_stay_within_them(sizes, nodes, trials):
    now = capacity({f"t{n}": {"resources": {"CPU": size}} for n, size in enumerate(sizes)}, max_workers=nodes)
    levels = even_levels(Reach.with_purchases(now, {}, ladder().bundles([0])), ladder(), trials)
    assert max(levels) < max(sizes)
    assert sum(levels) + trials <= max(trials, nodes * max(sizes))
    per_node = -(-trials // nodes)
    assert min(levels) + 1 >= max(sizes) // per_node


def test_bad_arguments_are_refused_and_good_ones_survive_tunes_pickling():
    for arguments in ({"to": "worst"}, {"increase_by": {"CPU": 0}}, {"at_most": 4}, {"settle": "soon"}):
        with pytest.raises(BadInput):
            ShareCapacity(**arguments)
    allocation = ShareCapacity("best", at_most={"GPU": 4})
    assert vars(pickle.loads(pickle.dumps(allocation))) == vars(allocation)
