"""The Python side of `tensorduct check`. It runs no code of the model's."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

from .imports import is_installed
from .launch import lacking, load_api

PROVIDED = {"tensorduct", "triton_python_backend_utils", "c_python_backend_utils"}
PACKAGES = {"grpc": "grpcio"}  # by module


def imports(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Yields top-level names, and whether each is relative. One under `try` or `if` may be optional."""
    if isinstance(node, ast.Import):
        yield from ((alias.name.partition(".")[0], False) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        names = [node.module] if node.module else [alias.name for alias in node.names]
        yield from ((name.partition(".")[0], node.level > 0) for name in names)
    elif not isinstance(node, (ast.Try, ast.If)):
        for child in ast.iter_child_nodes(node):
            yield from imports(child)


def missing_for(model_file: Path) -> Iterator[str]:
    """Follows imports into the model's own files."""
    seen, files = {model_file}, [model_file]
    for file in files:
        for name, relative in imports(ast.parse(file.read_bytes(), file)):
            places = [file.parent] if relative else [model_file.parent, model_file.parent.parent]
            local = [path for place in places for path in (place / f"{name}.py", place / name) if path.exists()]
            for path in local:
                path = path / "__init__.py" if path.is_dir() else path
                if path.suffix == ".py" and path.is_file() and path not in seen:
                    seen.add(path)
                    files.append(path)
            if not (local or relative or name in PROVIDED or is_installed(name)):
                yield PACKAGES.get(name, name)


def try_runtime() -> None:
    """Imports what a stub does, and makes its shared memory, descriptors and thread."""
    load_api()
    from tensorduct import _core

    _core.open_handle("check", b"/dev/null/none", 0, 0, False).close()  # a path that no socket can have


def check(files: list[str]) -> None:
    """Prints the packages that tensorduct needs, or that the model files import, and this Python lacks."""
    missing = lacking()
    if not missing:
        try:
            try_runtime()
        except Exception as error:
            sys.exit(f"it cannot run a model: {type(error).__name__}: {error}")
    try:
        missing += sorted({name for file in files for name in missing_for(Path(file))} - set(missing))
    except SyntaxError as error:
        sys.exit(f"{error.filename}, line {error.lineno}: {error.msg}")
    print(*missing)
