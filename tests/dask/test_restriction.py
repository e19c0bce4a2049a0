import pytest

pytest.importorskip("distributed", reason="Dask is not installed")

from dask import base, delayed

from autoscaler.dask import restrict
from autoscaler.model.errors import BadInput


def annotations_of(*outputs, **options):
    """As the scheduler will read them."""
    if not hasattr(base, "collections_to_expr"):
        pytest.skip("this Dask has no expressions to read annotations from")
    return base.collections_to_expr(list(outputs), **options).optimize().__dask_annotations__()


@pytest.mark.parametrize(
    "downstream",
    [
        lambda task: [task],
        lambda task: [task + 1, delayed(str)(task)],
        lambda task: [delayed(sum)([delayed(pow)(task, power) for power in range(3)])],
        lambda task: [delayed(len)({"nested": [delayed(max)([task, 1])]})],
    ],
)
def test_only_the_one_task_is_restricted_however_it_is_used(downstream):
    ancestors = [delayed(abs)(number) for number in range(3)]
    task = restrict(delayed(sum)(ancestors), {"gpu": 0.5, "memory": "1GiB", "none": 0}, movable=True)

    assert annotations_of(*downstream(task)) == {
        "resources": {task.key: {"gpu": 0.5, "memory": 2**30}},
        "movable": {task.key: True},
    }


def test_the_task_keeps_its_value_and_its_outputs_and_the_original_is_unchanged():
    original = delayed(divmod, nout=2)(7, 2)
    quotient, remainder = restrict(original, {"GPU": 1})
    assert (quotient + remainder).compute(scheduler="sync") == 4
    assert annotations_of(original) == {}


def test_an_array_that_is_built_on_it_keeps_the_restriction_if_it_is_not_optimised():
    task = restrict(delayed(abs)(1), {"GPU": 1})
    array = pytest.importorskip("dask.array").from_delayed(task, (), int) + 1
    assert annotations_of(array, optimize_graph=False) == {"resources": {task.key: {"GPU": 1}}}


def test_one_block_of_an_array_can_be_restricted():
    first, second = pytest.importorskip("dask.array").ones(4, chunks=2).to_delayed()
    assert annotations_of(restrict(first, {"GPU": 1}) + second) == {"resources": {first.key: {"GPU": 1}}}


@pytest.mark.parametrize(
    ("task", "resources", "message"),
    [
        (3, {"GPU": 1}, "calling a dask.delayed function"),
        (delayed(abs), {"GPU": 1}, "calling a dask.delayed function"),
        (delayed(abs)(1), "GPU", "expected resources such as"),
        (delayed(abs)(1), {"GPU": -1}, "resource 'GPU'"),
        (delayed(abs)(1), {"key": {"GPU": 1}}, "expected a number"),
    ],
    ids=["value", "function", "text", "negative", "nested"],
)
def test_bad_arguments_are_refused(task, resources, message):
    with pytest.raises(BadInput, match=message):
        restrict(task, resources)


@pytest.mark.engine
@pytest.mark.parametrize("optimize_graph", [False, True])
@pytest.mark.parametrize("collection", ["dataframe", "array"])
def test_a_restriction_that_dask_drops_holds_all_the_same(tmp_path, collection, optimize_graph):
    module = pytest.importorskip(f"dask.{collection}")
    from tests.support.dask_rig import G1, S, rigs

    def where():
        import pandas
        from distributed import get_worker

        with (tmp_path / "runs").open("a") as log:
            log.write(get_worker().name.split(".")[0])
        frame = pandas.DataFrame({"a": [7]})
        return frame if collection == "dataframe" else frame.to_numpy()

    task = restrict(restrict(delayed(where)(), {"overridden": 1}), {"GPU": 1})
    built = (
        module.from_delayed([task], {"a": int}).a
        if collection == "dataframe"
        else module.from_delayed(task, (1, 1), int)
    )
    with rigs(tmp_path) as make_rig:
        rig = make_rig({"s": S, "g1": G1})
        total = rig.client.compute((built + 1).sum(), optimize_graph=optimize_graph)
        rig.tick_until(total.done)
        assert (total.result(), (tmp_path / "runs").read_text()) == (8, "g1")
