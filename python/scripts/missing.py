"""Prints the packages that tensorduct needs, or that the given model files import, and this Python lacks.

It runs no code of the model's, and needs only the standard library.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path

NEEDED = {"numpy": "numpy", "grpc": "grpcio", "google.protobuf": "protobuf"}
PROVIDED = {"tensorduct", "triton_python_backend_utils", "c_python_backend_utils"}


def installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:  # its parent is missing
        return False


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
            if not (local or relative or name in PROVIDED or installed(name)):
                yield NEEDED.get(name, name)


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 - to say so on an older one
        sys.exit(f"it is Python {sys.version.split()[0]}; tensorduct needs 3.10 or later")
    missing = [package for module, package in NEEDED.items() if not installed(module)]
    try:
        missing += sorted({name for file in sys.argv[1:] for name in missing_for(Path(file))} - set(missing))
    except SyntaxError as error:
        sys.exit(f"{error.filename}, line {error.lineno}: {error.msg}")
    print(*missing)
