"""One file that defines a function and all that it uses, with the values that they have now.

Nothing in it depends on where or when it is made: the same function gives the same bytes.
"""

import ast
import builtins
import inspect
import math
import re
import sys
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from rlvr.flows.api.recording.definition import LAZY_ANNOTATIONS, Definition, definition_of
from rlvr.flows.api.recording.libraries import is_library, is_users, library_name
from rlvr.stages.errors import UserError

HEAD = f'"""Recorded by rlvr from a function that was passed to it."""\n\n{LAZY_ANNOTATIONS}'
MOST_CHARACTERS = 1_000_000
BY_NAME = "put the code in a file of the workspace, and name it as file.py:function"


def recorded(function: object, with_hints: bool = False) -> tuple[str, str]:
    """Its name in the file, and the file's text. A tool's schema is made `with_hints`."""
    module, name = _Module(), _name_of(function)
    try:
        module.bind(name, function, "it is")
        if with_hints and _is_own_function(function):
            module.bind_hints(inspect.unwrap(function))  # type: ignore[arg-type]
    except RecursionError:
        raise UserError(f"{name} uses a value that holds itself, or is too deep.") from None
    return name, module.text()


class _Module:
    def __init__(self) -> None:
        self._bound: dict[str, Any] = {}
        self._imports: set[str] = set()
        self._constants: list[str] = []
        self._blocks: list[str] = []
        """Definitions and what refers to them, each after all that it needs in order to run."""
        self._own_spelt = self._size = 0

    def text(self) -> str:
        opening = [HEAD, "\n".join(sorted(self._imports)), "\n".join(self._constants)]
        return "\n\n\n".join(["\n\n".join(filter(None, opening)), *self._blocks]).strip() + "\n"

    def bind(self, name: str, value: Any, use: str) -> None:
        """Make `name` mean `value`. `use` opens the reason why that cannot be done."""
        if name in self._bound:
            if not _is_same(self._bound[name], value):
                raise UserError(f"it needs two things named {name}. Rename one, or {BY_NAME}.")
            return
        self._bound[name] = value
        if name in vars(builtins) and vars(builtins)[name] is value:
            return
        if isinstance(value, ModuleType):
            self._bind_module(name, value)
        elif _is_own_function(value):
            self._define(name, value)
        elif not _is_literal(value) and (found := library_name(value)):
            self._imports.add(f"from {found[0]} import {_as(found[1], name)}")
        else:
            before = self._own_spelt
            line = f"{name} = {self._spelt(value, use)}"
            (self._constants if self._own_spelt == before else self._blocks).append(line)

    def bind_hints(self, function: FunctionType) -> None:
        definition = definition_of(function).node
        arguments = (each for each in ast.walk(definition.args) if isinstance(each, ast.arg))
        hints = filter(None, [*(each.annotation for each in arguments), definition.returns])
        nodes = [node for hint in hints for node in ast.walk(hint)]
        for name in sorted({node.id for node in nodes if isinstance(node, ast.Name)}):
            self._bind_outer(name, function, nodes)

    def _bind_module(self, name: str, module: ModuleType) -> None:
        if is_library(module.__name__):
            self._imports.add(f"import {_as(module.__name__, name)}")
        else:  # the user's own gets the attributes that are used, and no more
            self._constants.append(f"{name} = {self._named(SimpleNamespace, '')}()")

    def _define(self, name: str, value: Any) -> None:
        function = inspect.unwrap(value)
        definition, is_decorated = definition_of(function), function is not value
        _check_imports(definition)
        if is_decorated:
            _check_decorated(value, function, definition)
            nodes = [node for each in definition.node.decorator_list for node in ast.walk(each)]
            for each in sorted({node.id for node in nodes if isinstance(node, ast.Name)}):
                self._bind_outer(each, function, nodes)
        defaults = self._defaults(function, definition)
        self._blocks.append(definition.text(name, defaults, is_decorated))
        for key, each in _attributes(value, function).items():
            self._blocks.append(f"{name}.{key} = {self._spelt(each, f'{name}.{key} is')}")
        for outer, is_assigned in definition.outer_names().items():
            self._bind_outer(outer, function, list(definition.nodes()), is_assigned)

    def _defaults(self, function: FunctionType, definition: Definition) -> dict[ast.expr, str]:
        """They were evaluated by `def`, and what they name may have changed or gone since."""
        values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        if len(values) != len(definition.defaults()):
            raise UserError(f"the defaults of {function.__name__} are not those of its source.")
        use = f"a default of {function.__name__} is"
        pairs = zip(definition.defaults(), values, strict=True)
        return {node: self._spelt(v, use) for node, v in pairs if not _is_written_as(v, node)}

    def _bind_outer(
        self, name: str, function: FunctionType, nodes: list[ast.AST], is_assigned: bool = False
    ) -> None:
        scope, use = _scope(function), f"{function.__name__} uses {name}, which is"
        if name == "globals" or not (name in scope or is_assigned):
            fault = "hides what it needs" if name in scope else "is not defined"
            raise UserError(f"{function.__name__} uses {name}, which {fault}.")
        if name in scope and name != "__name__":
            self.bind(name, scope[name], use)
            if isinstance(scope[name], ModuleType):
                for path in _attribute_paths(name, nodes):
                    self._follow(name, scope[name], path, function.__name__)

    def _follow(self, place: str, module: ModuleType, path: list[str], user: str) -> None:
        """Provide `place.a.b`, where `place` names a module."""
        inner = getattr(module, path[0], None) if path else None
        if is_library(module.__name__):
            if isinstance(inner, ModuleType) and inner.__name__ == f"{module.__name__}.{path[0]}":
                is_plain = place == module.__name__
                alias = inner.__name__ if is_plain else "_" + inner.__name__.replace(".", "_")
                self._imports.add(f"import {_as(inner.__name__, alias)}")
                self._follow(f"{place}.{path[0]}", inner, path[1:], user)
            return
        if not (path and hasattr(module, path[0])):
            raise UserError(
                f"{user} uses your module {place} other than by a name that it defines. Use its "
                f"functions and constants by name, or {BY_NAME}."
            )
        place = f"{place}.{path[0]}"
        if place not in self._bound:
            self._bound[place], use = inner, f"{user} uses {place}, which is"
            if _is_own_function(inner) or isinstance(inner, ModuleType):
                self.bind(spelt := place.replace(".", "_"), inner, use)
            else:
                spelt = self._spelt(inner, use)
            self._blocks.append(f"{place} = {spelt}")
        if isinstance(inner, ModuleType):
            self._follow(place, inner, path[1:], user)

    def _spelt(self, value: Any, use: str) -> str:
        """An expression that gives the value."""
        kind, spelt = type(value), partial(self._spelt, use=use)
        if _is_literal(value):
            return self._counted(value, use)
        if kind is dict:
            return "{" + ", ".join(f"{spelt(k)}: {spelt(v)}" for k, v in value.items()) + "}"
        if kind in (list, tuple):
            items = ", ".join(map(spelt, value))
            return f"[{items}]" if kind is list else f"({items}{',' if len(value) == 1 else ''})"
        if kind in (set, frozenset):
            return f"{self._named(kind, use)}([{', '.join(sorted(map(spelt, value)))}])"
        if parts := _constructor(value):
            make, given, named = parts
            words = [*map(spelt, given), *([f"**{spelt(named)}"] if named else [])]
            return f"{self._named(make, use)}({', '.join(words)})"
        return self._named(value, use)

    def _counted(self, literal: object, use: str) -> str:
        text = repr(literal)
        self._size += len(text) + 2
        if self._size > MOST_CHARACTERS:
            raise UserError(
                f"{use} too large: constants may take {MOST_CHARACTERS:,} characters. Keep the "
                "data in a file, and read it in the function."
            )
        return text

    def _named(self, value: Any, use: str) -> str:
        if _is_own_function(value):
            self._own_spelt += 1
            self.bind(name := _name_of(value), value, use)
            return name
        if not (found := library_name(value)):
            if isinstance(value, type):
                raise UserError(f"{use} a class of your own. Use functions, or {BY_NAME}.")
            raise UserError(
                f"{use} a live object ({type(value).__name__}), which has no source. Make it "
                f"within a function, or {BY_NAME}."
            )
        module, name = found
        if module == "builtins":
            self.bind(name, value, use)
            return name
        self.bind(package := module.partition(".")[0], sys.modules[package], use)
        self._imports.add(f"import {module}")
        return f"{module}.{name}"


def _name_of(function: Any) -> str:
    if isinstance(function, partial):
        return f"{_name_of(function.func)}_partial"
    name = getattr(function, "__name__", "")
    return name if isinstance(name, str) and name.isidentifier() else "function"


def _is_own_function(value: Any) -> bool:
    """One of the user's, as it is or as a decorator left it."""
    if not callable(value) or isinstance(value, type) or inspect.ismethod(value):
        return False
    with suppress(ValueError):
        function = inspect.unwrap(value)
        if isinstance(function, FunctionType):
            return not (is_library(function.__globals__.get("__name__")) and library_name(value))
    return False


def _is_literal(value: object) -> bool:
    is_finite = type(value) is float and math.isfinite(value)
    return is_finite or value is None or type(value) in (bool, int, str, bytes)


def _constructor(value: Any) -> tuple[object, list[Any], dict[str, Any]] | None:
    """What makes a constant that has no literal, and its arguments."""
    kind = type(value)
    if kind is partial:
        return partial, [value.func, *value.args], value.keywords
    if kind is re.Pattern:
        return re.compile, [value.pattern, int(value.flags)], {}
    if kind is range:
        return range, [value.start, value.stop, value.step], {}
    if kind in (float, complex, Decimal, Fraction) or isinstance(value, Path):
        return Path if isinstance(value, Path) else kind, [str(value)], {}
    if any(base.__module__ == "numpy" and base.__name__ == "generic" for base in kind.__mro__):
        return kind, [value.item()], {}
    return None


def _is_same(first: object, second: object) -> bool:
    return first is second or (_is_literal(first) and repr(first) == repr(second))


def _is_written_as(value: object, node: ast.expr) -> bool:
    with suppress(ValueError, TypeError):
        return repr(ast.literal_eval(node)) == repr(value)
    return False


def _attributes(value: object, function: FunctionType) -> dict[str, Any]:
    """Those that were set on it, such as a mark on a loss. A wrapper makes its own methods."""
    wrappers = getattr(value, "__dict__", {}).items()
    outer = {k: v for k, v in wrappers if not (k.startswith("_") or callable(v))}
    return dict(sorted((vars(function) | outer).items()))


def _scope(function: FunctionType) -> dict[str, Any]:
    scope = vars(builtins) | function.__globals__
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            scope[name] = cell.cell_contents
        except ValueError:  # it has no value yet
            scope.pop(name, None)
    return scope


def _attribute_paths(name: str, nodes: list[ast.AST]) -> list[list[str]]:
    """[a, b] for each `name.a.b`, and [] where the name stands alone."""
    outer = {node.value: node for node in nodes if isinstance(node, ast.Attribute)}
    paths = []
    for node in nodes:
        if isinstance(node, ast.Name) and node.id == name:
            path, inner = [], outer.get(node)
            while inner:
                path.append(inner.attr)
                inner = outer.get(inner)
            paths.append(path)
    return sorted(paths)


def _check_imports(definition: Definition) -> None:
    for node in definition.nodes():
        if isinstance(node, ast.Import):
            own = [each.name for each in node.names if is_users(each.name)]
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            own = [module] if node.level or is_users(module) else []
        else:
            continue
        if own:
            raise UserError(
                f"{definition.node.name} imports your module {own[0]} in its body, where a run "
                "would not find it. Import it at the top, and what is used of it is recorded."
            )


def _check_decorated(value: Any, function: FunctionType, definition: Definition) -> None:
    """Its decorators are applied again, so they must be all that has wrapped it."""
    layers = 0
    while value is not function:
        layers, value = layers + 1, value.__wrapped__
    if layers > len(definition.node.decorator_list):
        raise UserError(
            f"{function.__name__} was wrapped after its `def`. Write the wrapper as a decorator, "
            f"or {BY_NAME}."
        )


def _as(name: str, alias: str) -> str:
    return name if name == alias else f"{name} as {alias}"
