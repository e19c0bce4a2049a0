"""Stands in for a few of the scheduler's methods and handlers, until it is told to step aside."""

import inspect
from collections.abc import Callable
from typing import Any


class Patches:
    def __init__(self) -> None:
        self._made: list[tuple[dict[str, Any], str, Any, Any]] = []
        self._is_active = True

    def wrap(self, table: dict[str, Any], name: str, original: Any, wrapper: Callable[..., Any]) -> None:
        """`wrapper` is called with the original first."""

        def plain(*arguments: Any, **keywords: Any) -> Any:
            if self._is_active:
                return wrapper(original, *arguments, **keywords)
            return original(*arguments, **keywords) if original else None

        async def awaiting(*arguments: Any, **keywords: Any) -> Any:
            outcome = plain(*arguments, **keywords)
            return await outcome if inspect.isawaitable(outcome) else outcome

        # The scheduler awaits a handler only if it is declared `async`.
        stand_in = awaiting if inspect.iscoroutinefunction(wrapper) else plain
        self._made.append((table, name, table.get(name), stand_in))
        table[name] = stand_in

    def wrap_method(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        self.wrap(vars(owner), name, getattr(owner, name), wrapper)

    def undo(self) -> None:
        """One that somebody else has wrapped since stays in their chain, and does nothing."""
        self._is_active = False
        for table, name, before, stand_in in reversed(self._made):
            if table.get(name) is stand_in:
                del table[name]
                if before is not None:
                    table[name] = before
