"""What every engine must do. An engine's tests subclass this, and give the fixture `rig`.

rig.engine        the engine under test, on a real scheduler with no work and no workers of ours
rig.join()        starts a node of 2 CPUs from `engine.join_script`, and returns its id
rig.submit(n)     submits n tasks of one CPU each, which run until `finish`
rig.finish()      lets every task end, and lets go of the results
"""

from autoscaler.control.ports.engine import Drain
from autoscaler.model.amounts import CPU, UNIT
from tests.support.processes import wait_for


def member(rig, node_id):
    return next((each for each in rig.engine.observe().members if each.id == node_id), None)


def pending_cpus(rig):
    return sum(entry.count * entry.shape.resources.get(CPU, 0) for entry in rig.engine.observe().demand) / UNIT


class EngineContract:
    def test_an_unknown_node_needs_no_drain(self, rig):
        assert rig.engine.drain("never-joined") is Drain.DONE

    def test_work_is_demand_until_it_runs_and_protects_its_node_until_it_ends(self, rig):
        rig.submit(3)
        wait_for(lambda: pending_cpus(rig) == 3)

        node_id = rig.join()
        assert wait_for(lambda: member(rig, node_id)).total[CPU] == 2 * UNIT
        wait_for(lambda: pending_cpus(rig) == 1 and CPU not in member(rig, node_id).free)
        assert member(rig, node_id).busy
        assert wait_for(lambda: (answer := rig.engine.drain(node_id)) is not Drain.PENDING and answer) is Drain.REFUSED

        rig.finish()
        wait_for(lambda: pending_cpus(rig) == 0 and not member(rig, node_id).busy)
        wait_for(lambda: rig.engine.drain(node_id) is Drain.DONE)
        assert rig.engine.drain(node_id) is Drain.DONE
