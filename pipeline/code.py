"""A digest of just the code that a definition can reach, without comments or docstrings.

It reads source and imports nothing, so adding a rule beside another changes no digest of the other.
"""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fl_modules
from fl_modules.plugins import is_users

_PACKAGES = {"fl_modules": Path(fl_modules.__file__).parent, __package__: Path(__file__).parent}
_VALUES_ONLY = _PACKAGES["fl_modules"] / "settings.py"  # its effect on a run is the resolved settings
EVERYTHING = "*"
Symbol = tuple[Path, str]


def symbol(definition: Any) -> Symbol:
    file = sys.modules[definition.__module__].__file__
    return Path(str(file)), definition.__qualname__.split(".")[0]


def own_symbol(module: str, name: str = EVERYTHING) -> Symbol:
    """A definition in one of our two packages, by its module's dotted name."""
    package, *parts = module.split(".")
    file = _source(_PACKAGES[package].joinpath(*parts))
    assert file, module
    return file, name


@dataclass
class _Module:
    """Top-level statements by the names that they define. Those that define none always count."""

    source: bytes
    statements: dict[str, list[ast.stmt]] = field(default_factory=dict)
    imports: dict[str, list[Symbol]] = field(default_factory=dict)
    always: list[ast.stmt] = field(default_factory=list)


class Code:
    """Reads each file once, so use a new one after files may have changed."""

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        """`folders` are where a user's code imports its own modules from."""
        self.folders = list(folders)
        self._modules: dict[Path, _Module] = {}
        self._uses: dict[Symbol, tuple[list[str], list[Symbol]]] = {}
        self._digests: dict[frozenset[Symbol], str] = {}

    def digest(self, roots: Iterable[Symbol]) -> str:
        start = frozenset(roots)
        if start not in self._digests:
            texts = sorted(text for reached in self.reach(start) for text in self._uses[reached][0])
            self._digests[start] = hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
        return self._digests[start]

    def users_files(self, roots: Iterable[Symbol], folder: Path) -> dict[str, bytes]:
        """Those in the folder that importing the roots' files needs, as they were read."""
        files: set[Path] = set()
        reached = {file for file, _ in roots}
        while new := {file for file in reached if file.is_relative_to(folder) and not _is_ours(file)} - files:
            files |= new
            reached = {file for file, _ in self.reach((file, EVERYTHING) for file in new)}
            packages = (parent / "__init__.py" for file in new for parent in file.parents if parent != folder)
            reached |= {file for file in packages if file.is_file()}
        return {
            str(file.relative_to(folder)): self._module(file).source for file in sorted(files) if is_users(str(file))
        }

    def reach(self, roots: Iterable[Symbol]) -> set[Symbol]:
        reached, waiting = set(), list(roots)
        while waiting:
            if (current := waiting.pop()) not in reached and current[0] != _VALUES_ONLY:
                reached.add(current)
                if current not in self._uses:
                    self._uses[current] = self._visit(*current)
                waiting += self._uses[current][1]
        return reached

    def _visit(self, file: Path, name: str) -> tuple[list[str], list[Symbol]]:
        """The code behind a name, and the names that it uses. The empty name is the file's side effects."""
        module = self._module(file)
        if name == EVERYTHING:
            return [], [(file, each) for each in ("", *module.statements)]
        statements = module.statements.get(name, []) if name else module.always
        uses = [(file, ""), *module.imports.get(name, [])]
        if name and not statements:
            uses += module.imports.get(EVERYTHING, [])
        for node in (node for statement in statements for node in ast.walk(statement)):
            if isinstance(node, ast.Name):
                uses.append((file, EVERYTHING if node.id in ("globals", "eval", "exec") else node.id))
            elif isinstance(node, ast.Import | ast.ImportFrom) and node not in statements:
                uses += [target for _, _, targets in self._imported(file, node) for target in targets]
        return [_spelled_out(statement) for statement in statements], uses

    def _module(self, file: Path) -> _Module:
        if file not in self._modules:
            module = self._modules[file] = _Module(file.read_bytes())
            for statement in _without_docstrings(ast.parse(module.source)).body:
                if isinstance(statement, ast.Import | ast.ImportFrom):
                    for name, alone, targets in self._imported(file, statement):
                        module.statements.setdefault(name, []).append(alone)
                        module.imports.setdefault(name, []).extend(targets)
                elif (names := _defined(statement)) and (_is_ours(file) or not _has_effects(statement)):
                    for name in names:
                        module.statements.setdefault(name, []).append(statement)
                else:
                    module.always.append(statement)
        return self._modules[file]

    def _imported(self, file: Path, node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, ast.stmt, list[Symbol]]]:
        """For each name bound: the statement as if it bound only that, and what it leads to in our code."""
        for alias in node.names:
            if isinstance(node, ast.Import):
                bases = self._bases(file, alias.name, 0)
                targets = [(source, EVERYTHING) for base in bases if (source := _source(base))]
                yield alias.asname or alias.name.split(".")[0], ast.Import([alias]), targets
                continue
            targets = []
            for base in self._bases(file, node.module or "", node.level):
                if submodule := _source(base / alias.name):
                    targets.append((submodule, EVERYTHING))
                elif source := _source(base):
                    targets.append(_through_lazy_exports(source, alias.name))
            yield alias.asname or alias.name, ast.ImportFrom(node.module, [alias], node.level), targets

    def _bases(self, file: Path, dotted: str, level: int) -> list[Path]:
        parts = dotted.split(".") if dotted else []
        if {"torch", "torchvision"} & set(file.parts) and not is_users(str(file)):
            return []  # too large to read, and their version is part of the numerics
        if level:
            return [file.parents[level - 1].joinpath(*parts)]
        if parts[0] in _PACKAGES:
            return [_PACKAGES[parts[0]].joinpath(*parts[1:])]
        if _is_ours(file):
            return []
        # A user's module may import its neighbours, or its own package by name.
        packages = [parent.parent for parent in file.parents if parent.name == parts[0]]
        return [folder.joinpath(*parts) for folder in (file.parent, *packages, *self.folders)]


def _spelled_out(node: Any) -> str:
    """The same under every Python, where `ast.dump` and `ast.unparse` differ in empty fields and f-strings."""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.JoinedStr):
        return f"f{_spelled_out([part for part in node.values if getattr(part, 'value', None) != ''])}"
    if isinstance(node, ast.AST):
        fields = [f"{name}={_spelled_out(value)}" for name, value in ast.iter_fields(node) if value not in (None, [])]
        return f"{type(node).__name__}({','.join(fields)})"
    return f"[{','.join(map(_spelled_out, node))}]" if isinstance(node, list) else repr(node)


def _is_ours(file: Path) -> bool:
    return any(file.is_relative_to(package) for package in _PACKAGES.values())


def _source(base: Path) -> Path | None:
    return next((file for file in (base / "__init__.py", base.parent / f"{base.name}.py") if file.is_file()), None)


def _through_lazy_exports(file: Path, name: str) -> Symbol:
    if file.parent == _PACKAGES["fl_modules"] and file.name == "__init__.py" and name in fl_modules.HOMES:
        return own_symbol(f"fl_modules.{fl_modules.HOMES[name]}", name)
    return file, name


def _defined(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = [name for target in targets for name in getattr(target, "elts", [target])]
        if all(isinstance(name, ast.Name) for name in names):
            return [name.id for name in names if isinstance(name, ast.Name)]
    return []


def _has_effects(statement: ast.stmt) -> bool:
    """In a user's file, `x = setup()` or `@register` may matter to code that never names what they define."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return any("dataclass" not in ast.unparse(decorator) for decorator in statement.decorator_list)
    return any(isinstance(node, ast.Call) for node in ast.walk(statement))


def _without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = [s for s in node.body if not (isinstance(s, ast.Expr) and isinstance(s.value, ast.Constant))]
    return tree
