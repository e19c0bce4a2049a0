"""The changes that tools/mutate.py makes to a module, and how they are put into its functions once it is imported."""

import ast
import builtins
import gc
import importlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType

ROOT = Path(__file__).parents[1]
_OPPOSITES = {ast.Lt: ast.GtE, ast.Gt: ast.LtE, ast.Eq: ast.NotEq, ast.Is: ast.IsNot, ast.In: ast.NotIn}
_OPPOSITES |= {ast.Add: ast.Sub, "min": "max", "any": "all"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_ONLY_READS = re.compile(r"(.*\.)?_?(len|bool|any|all|min|max|get|values|items|leaves_for|isinstance|(is|has|can)_\w+)")


@dataclass(eq=False)
class Mutant:
    source: "Source"
    key: str  # file:function:number
    node: ast.AST
    replacement: ast.expr
    same_if: bool | None = None  # the truth of the original for which the change makes no difference
    rest: ast.expr | None = None  # of an `and` or an `or`: what decides in its place

    def __str__(self) -> str:
        old, new = (ast.unparse(each)[:110] for each in (self.node, self.replacement))
        return f"{self.source.name}:{self.node.lineno}: {old} -> {'nothing' if new == 'None' else new}"

    def install(self) -> None:
        # The original stays as dead code, so that each name keeps its scope.
        if isinstance(self.node, ast.stmt):
            self.source.install({self.node: [lambda old: ast.If(ast.Constant(False), [old], [])]})
        else:
            self.source.install({self.node: [lambda old: ast.IfExp(ast.Constant(False), old, self.replacement)]})

    def with_probe(self, old: ast.AST) -> ast.AST:
        def probe(*arguments: ast.expr) -> ast.Call:
            return ast.Call(ast.Name("_probe", ast.Load()), [ast.Constant(self.key), *arguments], [])

        if isinstance(old, ast.stmt):
            return ast.If(probe(ast.Constant(True)), [old], [])
        rest = [ast.parse(f"lambda: ({ast.unparse(self.rest)})", mode="eval").body] if self.rest else []
        return probe(old, ast.Constant(self.same_if), *rest)


def changes(node: ast.AST) -> Iterator[tuple]:
    """Each is the part to change, and the other fields of a `Mutant`."""
    if isinstance(node, ast.BoolOp):
        neutral = isinstance(node.op, ast.And)
        for number, value in enumerate(node.values, 1):
            if isinstance(value, ast.Constant) or ast.unparse(value) == "()":
                continue  # a default, as in `or 0.0`, for which False would do as well
            later = node.values[number:]
            rest = ast.BoolOp(node.op, later) if len(later) > 1 else next(iter(later), None)
            yield value, ast.Constant(neutral), neutral, rest if rest and _only_reads(rest) else None
    elif isinstance(node, ast.Compare) and (opposite := _OPPOSITES.get(type(node.ops[0]))):
        yield node, ast.Compare(node.left, [opposite(), *node.ops[1:]], node.comparators)
    elif isinstance(node, ast.BinOp) and (opposite := _OPPOSITES.get(type(node.op))):
        yield node, ast.BinOp(node.left, opposite(), node.right)
    elif isinstance(node, ast.Call) and (opposite := _OPPOSITES.get(getattr(node.func, "id", None))):
        yield node, ast.Call(ast.Name(opposite, ast.Load()), node.args, node.keywords)
    elif isinstance(node, ast.If | ast.IfExp):
        yield node.test, ast.Constant(False), False
    elif isinstance(node, ast.comprehension):
        yield from ((test, ast.Constant(True), True) for test in node.ifs)
    elif _is_effect(node):
        yield node, ast.Constant(None)


def _is_effect(node: ast.AST) -> bool:
    """A call for its effect, or a change to something that outlives the function."""
    if isinstance(node, ast.Assign):
        return any(isinstance(each, ast.Attribute | ast.Subscript) for each in ast.walk(node.targets[0]))
    return isinstance(node, ast.AugAssign | ast.Delete) or (isinstance(node, ast.Expr) and type(node.value) is ast.Call)


def _only_reads(node: ast.expr) -> bool:
    calls = (ast.unparse(each.func) for each in ast.walk(node) if isinstance(each, ast.Call))
    return all(map(_ONLY_READS.fullmatch, calls)) and ":=" not in ast.unparse(node)


class Source:
    def __init__(self, path: Path) -> None:
        self.path, self.name, self._tree = path, str(path.relative_to(ROOT)), ast.parse(path.read_text())
        self._functions: list[FunctionType] = []
        self.mutants: list[Mutant] = []
        numbers: Counter[str] = Counter()
        members = (each for top in self._tree.body for each in (top.body if isinstance(top, ast.ClassDef) else [top]))
        for function in (each for each in members if isinstance(each, ast.FunctionDef)):
            # A constructor that leaves out a field fails at once, and would only flatter the result.
            body = [each for each in function.body if function.name != "__init__" or not isinstance(each, ast.Assign)]
            for change in (change for part in body for node in ast.walk(part) for change in changes(node)):
                numbers[function.name] += 1
                key = f"{self.name.removeprefix('autoscaler/control/')}:{function.name}:{numbers[function.name]}"
                self.mutants.append(Mutant(self, key, *change))
        self.mutants.sort(key=lambda mutant: mutant.node.lineno)

    @staticmethod
    def find_functions(sources: list["Source"]) -> None:
        by_file = {str(source.path): source for source in sources}
        for source in sources:
            importlib.import_module(source.name.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
        gc.unfreeze()  # what is frozen is not listed
        for each in gc.get_objects():
            if type(each) is FunctionType and (source := by_file.get(each.__code__.co_filename)):
                source._functions.append(each)
        if missing := [source.name for source in sources if source.mutants and not source._functions]:
            raise SystemExit(f"{missing[0]} was not imported from {ROOT}")

    def install_probes(self, altered: set[str]) -> None:
        """From now on the code adds to `altered` the key of each mutant that would have made a difference."""

        def probe(key, value, same_if=None, rest=None):
            if key not in altered and (same_if is None or bool(value) is not same_if) and not _agrees(rest, value):
                altered.add(key)
            return value

        builtins._probe = probe
        edits: dict[ast.AST, list] = {}
        for mutant in self.mutants:
            edits.setdefault(mutant.node, []).append(mutant.with_probe)
        self.install(edits)

    def install(self, edits: dict[ast.AST, list[Callable]]) -> None:
        """Once in a process, as it changes the tree."""

        class Editor(ast.NodeTransformer):
            def visit(self, node):
                new = self.generic_visit(node)
                for edit in edits.get(node, ()):
                    new = ast.copy_location(edit(new), node)
                return new

        module = compile(ast.fix_missing_locations(Editor().visit(self._tree)), self.path, "exec")
        codes = {(code.co_qualname, code.co_firstlineno): code for code in _codes(module)}
        for function in self._functions:
            if "<" not in (old := function.__code__).co_qualname:
                function.__code__ = codes[old.co_qualname, old.co_firstlineno]


def _agrees(rest: Callable | None, value: object) -> bool:
    try:
        return rest is not None and (rest() or None) == (value or None)
    except Exception:
        return False


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _codes(each)
