"""Keeps released import paths working. Importing it is enough; Berth itself calls nothing in here."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

from berth.moved.table import MODULES, NAMES, PACKAGES


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if successor := _successor_of(name):
            return ModuleSpec(name, _Moved(successor))
        spec = PathFinder.find_spec(name, path) if name in NAMES else None
        if spec and spec.origin:
            spec.loader = _Stayed(name, spec.origin)
        return spec


class _Moved(Loader):
    """The old path is the new module itself, unless some of its names went elsewhere."""

    def __init__(self, successor: str) -> None:
        self._successor = successor

    def exec_module(self, module: ModuleType) -> None:
        successor = import_module(self._successor)
        if module.__name__ not in NAMES:
            sys.modules[module.__name__] = successor
            return
        vars(module).update({name: value for name, value in vars(successor).items() if not name.startswith("_")})
        vars(module).update({name: _find(module.__name__, name) for name in NAMES[module.__name__]})


class _Stayed(SourceFileLoader):
    """Names that have left the module are fetched when asked for, since they may now import it."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)

        def departed(name: str) -> object:
            if name == "__all__":
                return [each for each in (*vars(module), *NAMES[module.__name__]) if not each.startswith("_")]
            if name not in NAMES[module.__name__]:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return _find(module.__name__, name)

        vars(module)["__getattr__"] = departed


def _successor_of(name: str) -> str | None:
    inside = (new + name.removeprefix(old) for old, new in PACKAGES.items() if f"{name}.".startswith(f"{old}."))
    return MODULES.get(name) or next(inside, None)


def _find(module: str, name: str) -> object:
    home, _, new_name = NAMES[module][name].partition(":")
    return getattr(import_module(home), new_name or name)


sys.meta_path.insert(0, _Finder())
