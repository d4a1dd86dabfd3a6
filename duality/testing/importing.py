"""Imports in the worker: from the caller's files, as they are on disk now.

A user module is one outside the standard library, site-packages and our own packages.
"""

import os
import site
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

type Signature = bytes | tuple[int, ...] | None  # identifies a version of a file

# The entry script always differs between the processes. `multiprocessing` adds the second name.
_MAIN_MODULE_NAMES = ("__main__", "__mp_main__")
_LIBRARY_PREFIXES = tuple(
    os.path.join(str(directory), "")
    for directory in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        *(Path(__file__).parents[2] / package for package in ("duality", "formulations")),
    )
)


def is_user_file(file: str) -> bool:
    return bool(file) and not file.startswith(_LIBRARY_PREFIXES)


def _read_signature(file: str) -> Signature:
    """User source is compared by content, as timestamps can be too coarse to show an edit."""
    try:
        if is_user_file(file) and file.endswith(".py"):
            return Path(file).read_bytes()
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class UncachedLoader(SourceFileLoader):
    """Ignores `__pycache__`, which misses an edit that keeps the size and the mtime in seconds."""

    source = b""

    def get_code(self, fullname: str) -> CodeType:
        self.source = self.get_data(self.path)
        return self.source_to_code(self.source, self.path)


class ModuleTracker:
    """A meta path finder that records the version of each file that the worker has imported."""

    def __init__(self) -> None:
        self.caller_files: dict[str, str | None] = {}
        self._loaded: dict[str, tuple[str, Signature]] = {}  # module name: file, signature
        self._user_names: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        finders = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        if (file := self.caller_files.get(name)) and os.path.isfile(file):
            # pytest and `spec_from_file_location` load modules from outside `sys.path`.
            if spec is None or (spec.origin != file and _has_user_file(file, spec.origin)):
                spec = spec_from_file_location(name, file)
        elif spec is None and name in self.caller_files and not file:
            spec = ModuleSpec(name, None, is_package=True)
        if spec and spec.has_location and spec.origin and is_user_file(spec.origin):
            self._user_names.add(name)
            if type(spec.loader) is SourceFileLoader:
                spec.loader = UncachedLoader(name, spec.origin)
        return spec

    def record_imports(self) -> None:
        for name in sys.modules.keys() - self._loaded.keys():
            attributes = getattr(sys.modules[name], "__dict__", {})
            file, loader = attributes.get("__file__") or "", attributes.get("__loader__")
            if isinstance(loader, UncachedLoader):
                self._loaded[name] = file, loader.source
            else:
                self._loaded[name] = file, _read_signature(file)

    def has_stale_module(self, caller_files: dict[str, str | None]) -> bool:
        """Whether an imported file has changed, or the caller has another file under its name."""
        for name, (file, signature) in self._loaded.items():
            if not file or name in _MAIN_MODULE_NAMES:
                continue
            caller_file = caller_files.get(name) or file
            is_replaced = caller_file != file and _has_user_file(file, caller_file)
            if is_replaced or _read_signature(file) != signature:
                return True
        return False

    def unload_user_modules(self) -> bool:
        """Unload all user modules, or return False if one is an extension module."""
        names = self._user_names & self._loaded.keys()
        if not all(self._loaded[name][0].endswith(".py") for name in names):
            return False
        # Namespace packages have no file, but hold their submodules as attributes.
        roots = {name.partition(".")[0] for name in names}
        for name, (file, _) in list(self._loaded.items()):
            if name in names or (not file and name.partition(".")[0] in roots):
                sys.modules.pop(name, None)
                del self._loaded[name]
        return True


def _has_user_file(*files: str | None) -> bool:
    return any(os.path.isabs(file) and is_user_file(file) for file in files if file)
