"""A real Dask scheduler, workers and the real loop, all in this process, so that a node joins in milliseconds."""

import asyncio
import logging
import os
import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import dask
from distributed import Client, Nanny, Scheduler, Status, Worker

from autoscaler.control.calls import ThreadedCalls
from autoscaler.control.ledger import Ledger
from autoscaler.control.loop import Loop
from autoscaler.control.ports.clock import SystemClock
from autoscaler.control.ports.engine import Drain, EngineContext
from autoscaler.control.ports.provider import Instance, Phase, Provider
from autoscaler.engines.dask.worker_main import ANNOUNCE, shares
from autoscaler.service.plugins import create_engine, read_config
from tests.support.processes import wait_for

S = {"resources": {"CPU": 4, "memory": "16GiB"}, "price": 0.2}
G1 = {"resources": {"CPU": 4, "GPU": 1, "memory": "16GiB"}, "price": 1.0}
# The workers share this process, so its size says nothing about theirs.
_DASK_SETTINGS = {f"distributed.worker.memory.{limit}": False for limit in ("target", "spill", "pause", "terminate")}
_DASK_SETTINGS["distributed.worker.profile.enabled"] = False

gates = {}
started = []


def blocked(name, gate="all"):
    """A task that runs until its gate is opened."""
    started.append(name)
    gates.setdefault(gate, threading.Event()).wait(200)
    return name


def counted(name):
    started.append(name)
    return name


def open_gate(gate="all"):
    gates.setdefault(gate, threading.Event()).set()


class Rig(Provider):
    """It is the loop's provider too."""

    is_held = False  # the nodes that it launches do not join
    has_nannies = False  # each worker is a process of its own, which can die

    def __init__(self, folder, stack, types, engine, validate, **settings):
        self._stack, self._workers, self.instances = stack, {}, {}
        self._asyncio = asyncio.new_event_loop()
        threading.Thread(target=self._asyncio.run_forever, daemon=True).start()
        stack.callback(self._asyncio.call_soon_threadsafe, self._asyncio.stop)
        self.scheduler = self.run(Scheduler, host="127.0.0.1", dashboard_address="127.0.0.1:0", validate=validate)
        stack.callback(self._close_all)
        self.client = stack.enter_context(Client(self.scheduler.address, set_as_default=False))
        written = {"type": "dask", "address": self.scheduler.address, **engine}
        defaults = {"interval": 0.05, "idle_timeout": 0.3, "provider": "local", "engine": written}
        self.config = read_config({**defaults, **settings, "available_instance_types": types})
        self.engine = create_engine(EngineContext(self.config, folder, provider_has_queue=lambda: self.has_queue))
        self.loop = Loop(lambda: self.config, self, self.engine, Ledger(), SystemClock(), ThreadedCalls())
        self.events = []
        handler, log = logging.Handler(), logging.getLogger("autoscaler")
        handler.emit = lambda record: self.events.append(record.getMessage())
        log.addHandler(handler)
        stack.callback(log.removeHandler, handler)
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)

    def run(self, start, *arguments, **options):
        async def awaited():
            return await start(*arguments, **options)

        return asyncio.run_coroutine_threadsafe(awaited(), self._asyncio).result(100)

    def worker(self, name, threads=1, **options):
        """One that the user has started."""
        options = {"memory_limit": 0, "dashboard_address": "127.0.0.1:0", **options}
        worker = self.run(Worker, self.scheduler.address, name=name, nthreads=threads, **options)
        self._workers[name] = worker
        wait_for(lambda: self.scheduler.workers[worker.address].status.name != "init")
        return worker

    def set_status(self, worker, status):
        worker.loop.add_callback(setattr, worker, "status", Status[status])
        wait_for(lambda: self.scheduler.workers[worker.address].status.name == status)

    def join(self, node, type_name):
        resources = next(kind for kind in self.config.types if kind.name == type_name).resources.plain()
        parts = shares(resources, self.config.engine.settings.processes)
        said = {"cluster": "default", "type": type_name, "node": node, "resources": resources, "processes": len(parts)}
        for index, part in enumerate(parts):
            name, threads = f"{node}-{index}" if len(parts) > 1 else node, max(1, int(part.get("CPU", 1)))
            options = {"resources": part, "memory_limit": part.get("memory", 0)}
            if self.has_nannies:
                options |= {"name": name, "preload": [ANNOUNCE.format(said)], "dashboard_address": "127.0.0.1:0"}
                self._workers[name] = self.run(Nanny, self.scheduler.address, nthreads=threads, **options)
            else:
                self.worker(name, threads, startup_information={"autoscaler": lambda _: said}, **options)

    def prepare(self, kind, offering, join_script):
        return {}

    def launch(self, order):
        ids = [f"{order.type_name}.{order.token[:6]}.{number}" for number in range(order.count)]
        made = [
            Instance(key, Phase.RUNNING, order.token, order.owner, order.type_name, order.fingerprint) for key in ids
        ]
        self.instances |= {instance.id: instance for instance in made}
        for instance in () if self.is_held else made:
            self.join(instance.id, order.type_name)
        return made

    def list(self):
        return [*self.instances.values()]

    def terminate(self, ids):
        for key in ids:
            for name in [name for name in self._workers if name == key or name.startswith(f"{key}-")]:
                self._close(self._workers.pop(name))
            self.instances.pop(key, None)

    def lose(self, node):
        """Its nanny stops answering, and its worker is killed."""
        nanny = wait_for(lambda: self._workers.get(node))  # a task can begin before its nanny's start returns

        async def kill():
            nanny.status = Status.closing_gracefully
            nanny.stop()
            os.kill(nanny.pid, signal.SIGKILL)

        self.run(kill)
        self.instances[node] = replace(self.instances[node], phase=Phase.ENDED, reclaimed=True)

    def warn(self, node, seconds=300):
        """That its wall time is running out."""
        self.instances[node] = replace(self.instances[node], leave_by=time.time(), ends_at=time.time() + seconds)

    def types(self):
        return sorted(instance.type_name for instance in self.list())

    def said(self, start):
        return [message for message in self.events if message.startswith(start)]

    def tick_until(self, condition):
        def ticked():
            self.loop.tick()
            return condition()

        return wait_for(ticked, 90, lambda: "\n".join(self.events))

    def tick_for(self, seconds):
        """To show that something does not happen, well past the time-out that would bring it on."""
        until, ticks = time.monotonic() + seconds, self.loop.view.ticks + 5
        self.tick_until(lambda: time.monotonic() > until and self.loop.view.ticks > ticks)

    def members(self):
        return {member.id: member for member in self.engine.observe().members}

    def demand(self):
        return {str(entry.shape): entry.count for entry in self.engine.observe().demand}

    def drained(self, node, how="drain"):
        return wait_for(lambda: (answer := getattr(self.engine, how)(node)) is not Drain.PENDING and answer)

    def holders(self, future):
        return {worker.name for worker in self.scheduler.tasks[future.key].who_has}

    def _close(self, worker):
        self.run(worker.close, **{} if isinstance(worker, Nanny) else {"executor_wait": False})

    def _close_all(self):
        for gate in ("all", *gates):
            open_gate(gate)
        self.loop.state.apply(self.loop.calls.collect(0, 30, ("launch", "terminate", "drain", "observe")))
        for worker in [*self._workers.values()]:
            self._close(worker)
        self.run(self.scheduler.close)


@contextmanager
def rigs(folder):
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_DASK_SETTINGS | {"temporary-directory": str(folder)}))
        gates.clear()
        started.clear()
        yield lambda types=None, engine=(), validate=True, **settings: Rig(
            folder, stack, types or {"s": S}, dict(engine), validate, **settings
        )
