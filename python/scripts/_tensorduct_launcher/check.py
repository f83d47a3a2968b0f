"""The Python side of `tensorduct check`. It runs no code of the model's."""

import ast
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .imports import is_installed
from .launch import lacking, load_api

PROVIDED = {"tensorduct", "triton_python_backend_utils", "c_python_backend_utils"}
PACKAGES = {"grpc": "grpcio"}  # by module
RUN_BY_A_LOAD = {"__init__", "initialize", "auto_complete_config"}
CHANGES_THE_PATH = re.compile(r"\bsys\.(path|modules|meta_path)\b|\baddsitedir\b|\bfrom sys import\b|\bpip\b")


class Import(NamedTuple):
    name: str  # at the top level
    relative: bool
    certain: bool  # a load runs the statement


def imports(node: ast.AST, certain: bool) -> Iterator[Import]:
    """Leaves out those under `try` or `if`, which may be optional."""
    if isinstance(node, ast.Import):
        yield from (Import(alias.name.partition(".")[0], False, certain) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        names = [node.module] if node.module else [alias.name for alias in node.names]
        yield from (Import(name.partition(".")[0], node.level > 0, certain) for name in names)
    elif not isinstance(node, (ast.Try, ast.If)):
        for child in ast.iter_child_nodes(node):
            is_function = isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef))
            in_model = isinstance(node, ast.ClassDef) and node.name == "TritonPythonModel"
            runs = not is_function or (in_model and getattr(child, "name", "") in RUN_BY_A_LOAD)
            yield from imports(child, certain and runs)


@dataclass
class Findings:
    missing: set[str] = field(default_factory=set)
    doubtful: set[str] = field(default_factory=set)
    completes: bool = False

    def read(self, model_file: Path) -> None:
        """Follows imports into the model's own files."""
        files = [(model_file, True)]
        absent: list[Import] = []
        text = ""
        for file, certain in files:
            tree = ast.parse(file.read_bytes(), file)
            text += ast.unparse(tree) + "\n"  # with no comments
            for found in imports(tree, certain):
                places = [file.parent] if found.relative else [model_file.parent, model_file.parent.parent]
                local = [path for place in places for path in (place / f"{found.name}.py", place / found.name)]
                local = [path / "__init__.py" if path.is_dir() else path for path in local if path.exists()]
                for path in local:
                    if path.suffix == ".py" and path.is_file() and (path, found.certain) not in files:
                        files.append((path, found.certain))
                if not (local or found.relative or found.name in PROVIDED or is_installed(found.name)):
                    absent.append(found)
        if "TritonPythonModel" not in text and "import *" not in text:
            sys.exit(f"{model_file} has no class TritonPythonModel")
        self.completes = self.completes or "auto_complete_config" in text
        has_own_path = CHANGES_THE_PATH.search(text) is not None
        for found in absent:
            packages = self.missing if found.certain and not has_own_path else self.doubtful
            packages.add(PACKAGES.get(found.name, found.name))


def try_runtime() -> None:
    """Imports what a stub does, and makes its shared memory, descriptors and thread."""
    load_api()
    from tensorduct import _core

    _core.open_handle("check", b"/dev/null/none", 0, 0, False).close()  # a path that no socket can have


def check(files: list[str]) -> None:
    """Prints, as JSON, the packages that tensorduct needs, or that the model files import, and this Python lacks."""
    needed = lacking()
    if not needed:
        try:
            try_runtime()
        except Exception as error:
            sys.exit(f"it cannot run a model: {type(error).__name__}: {error}")
    found = Findings()
    try:
        for file in files:
            found.read(Path(file))
    except SyntaxError as error:
        sys.exit(f"{error.filename}, line {error.lineno}: {error.msg}")
    missing = needed + sorted(found.missing - set(needed))
    print(
        json.dumps(
            {"missing": missing, "doubtful": sorted(found.doubtful - set(missing)), "completes": found.completes}
        )
    )
