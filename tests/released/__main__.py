"""Prints each public module, and the names that it defines, with their parameters."""

import ast
import importlib
import inspect
import tomllib
from pathlib import Path

from tests.released.parameters import parameters_of


def _defined(body):
    for node in body:
        targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
        names = [each.id for target in filter(None, targets) for each in ast.walk(target) if isinstance(each, ast.Name)]
        for name in [node.name] if isinstance(node, ast.FunctionDef | ast.ClassDef) else names:
            if not name.startswith("_") and not isinstance(node, ast.For):
                yield name, node


def _lines(body, owner, prefix):
    for name, node in _defined(body):
        value = getattr(owner, name, None)
        if value is None and inspect.isclass(owner):
            continue  # A field, which its class's parameters show.
        signature = parameters_of(value) if isinstance(node, ast.FunctionDef | ast.ClassDef) else None
        yield f"{prefix}{name}" + ("" if signature is None else f"({' '.join(signature)})")
        if isinstance(node, ast.ClassDef):
            yield from _lines(node.body, value, f"{prefix}{name}.")


wheel = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
for path in sorted(path for package in wheel["packages"] for path in Path(package).rglob("*.py")):
    if path.stem != "__main__":
        module = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
        print(module, *_lines(ast.parse(path.read_text()).body, importlib.import_module(module), "  "), sep="\n")
