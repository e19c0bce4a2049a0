"""How a task gets from its submitter to an assistant with its values whole. Nodes are sent this file's text.

Luigi sends each parameter as text, which need not give the value back: 1 comes back as 1.0 and None as "None". It
sends neither private parameters nor the options for other tasks. A task's *notes* carry what is missing, but no secret.
"""

import ast
import logging
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.freezing import FrozenOrderedDict, recursively_unfreeze
from luigi.parameter import ParameterVisibility, _no_value
from luigi.task_register import Register

NOTES = "autoscaler.notes"  # their key among a task's parameters, none of which can have this name
log = logging.getLogger("luigi-interface")


class CannotSend(Exception):
    pass


def is_private(parameter: Any) -> bool:
    return bool(parameter.visibility == ParameterVisibility.PRIVATE)


def load_task(module: Any, task_name: str, params_str: Mapping[str, Any]) -> Any:
    """In place of Luigi's function of this name."""
    if module:
        __import__(module)
    kind, texts, values = Register.get_task_cls(task_name), dict(params_str), {}
    notes = texts.pop(NOTES, {})
    for name, parameter in kind.get_params():
        if is_private(parameter):
            _require_value(task_name, name, parameter, notes.get("defaults", {}))
        elif isinstance(texts.get(name), list):
            values[name] = parameter._parse_list(texts[name])
        elif name in notes.get("literals", {}):
            values[name] = ast.literal_eval(notes["literals"][name])
        elif name in texts:
            values[name] = _read(parameter, texts[name])
    # The cache takes 1 and 1.0 for the same task, and would grow for as long as the node lives.
    if getattr(Register, "_Register__instance_cache", True):
        Register.clear_instance_cache()
    if kind.from_str_params.__func__ is not luigi.Task.from_str_params.__func__:
        return kind.from_str_params(texts)
    return kind(**values)


def _read(parameter: Any, text: str) -> Any:
    """The first value that Luigi would write as this text."""
    for read in (lambda _: parameter._default, parameter.parse, ast.literal_eval):
        with suppress(Exception):
            value = read(text)
            if parameter.serialize(parameter.normalize(value)) == text:
                return value
    return parameter.parse(text)


def _sources(family: str, name: str, parameter: Any) -> list[Any]:
    """The values on the command line and in luigi.cfg, and last the default."""
    *given, default = (value for value, _ in parameter._value_iterator(family, name))
    return [*(value for value in given if value is not _no_value), default]


def _require_value(family: str, name: str, parameter: Any, defaults: Mapping[str, bool]) -> None:
    *given, default = _sources(family, name, parameter)
    # A default that is read from the environment may be set for the submitter and empty here.
    is_default_meant = default is not _no_value and defaults.get(name) == bool(default)
    if not is_default_meant and not given:
        raise CannotSend(_private_message(family, name))


def _private_message(family: str, name: str) -> str:
    return (
        f"{name} of {family} is private, so Luigi does not send it. Set it under [{family}] in the luigi.cfg of "
        "the nodes and the submitter, or make it HIDDEN"
    )


def notes_for(task: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` are the command line's for other tasks. Of a private default, the notes tell only if it is empty."""
    literals, defaults, family = {}, {}, task.get_task_family()
    for name, parameter in task.get_params():
        value = task.param_kwargs[name]
        if is_private(parameter):
            *given, default = _sources(family, name, parameter)
            if _gives(parameter, value, lambda each: each, default):
                defaults[name] = bool(default)
            elif not any(_gives(parameter, value, lambda each: each, each) for each in given):
                raise CannotSend(_private_message(family, name))
        elif not _gives(parameter, value, partial(_read, parameter), text := parameter.serialize(value)):
            literal = repr(recursively_unfreeze(value) if isinstance(value, FrozenOrderedDict) else value)
            if _gives(parameter, value, ast.literal_eval, literal):
                literals[name] = literal
            else:
                log.warning("%s is sent %s as the text %r, which does not give back %r", family, name, text, value)
    return {"literals": literals, "defaults": defaults, "options": options}


def _gives(parameter: Any, value: Any, read: Callable[[Any], Any], source: Any) -> bool:
    try:
        other = parameter.normalize(read(source))
        other = tuple(other) if type(other) in (list, set) else other  # as a task does
        has_no_equality = type(other) is type(value) and type(value).__eq__ is object.__eq__
        is_equal = has_no_equality or other == value or repr(other) == repr(value)
        return bool(is_equal and parameter.serialize(other) == parameter.serialize(value))
    except Exception:
        return False


@contextmanager
def applied(options: Mapping[str, Any]) -> Iterator[None]:
    """As if this process had been started with these options too."""
    parser = CmdlineParser.get_instance()
    own = parser.known_args
    parser.known_args = Namespace(**{**vars(own), **options})
    try:
        yield
    finally:
        parser.known_args = own


class NotingWorker(luigi.worker.Worker):  # type: ignore[misc]
    """Sends the notes of each task that it schedules. A task that cannot be sent is a scheduling error."""

    options: Mapping[str, Any] = {}
    _scheduled_tasks: dict[str, Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._notes: dict[str, Any] = {}

    def _add(self, task: Any, is_complete: Any) -> Any:
        if not is_complete and (self._config.retry_external_tasks or not luigi.worker._is_external(task)):
            try:
                self._notes[task.task_id] = notes_for(task, self.options)
            except CannotSend as error:
                is_complete = luigi.worker.TracebackWrapper(str(error))
                self._notes[task.task_id] = None
        return super()._add(task, is_complete)

    def _log_complete_error(self, task: Any, trace: str) -> None:
        if self._notes.get(task.task_id, {}) is None:
            log.error("Will not run %s: %s", task.task_id, trace)
        else:
            super()._log_complete_error(task, trace)

    def _email_complete_error(self, task: Any, trace: str) -> None:
        # It would send the task's description, with the private value, to the scheduler.
        if self._notes.get(task.task_id, {}) is not None:
            super()._email_complete_error(task, trace)

    def _add_task(self, **call: Any) -> None:
        super()._add_task(**call, notes=self._notes.pop(call["task_id"], None))
