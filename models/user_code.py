"""Users' own classes, named as `module:Class`.

Stores and runs record such names, and may come from anyone. So a module is imported only if the user named it too.
"""

import hashlib
import inspect
import os
import re
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from .errors import ModelError

# The modules that the user named, with commas. In the environment, they reach the processes that we start.
VARIABLE = "CAPMILL_CODE"
_MODULE = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_REFERENCE = re.compile(rf"{_MODULE}:[^\W\d]\w*")


def is_reference(name: object) -> bool:
    return isinstance(name, str) and bool(_REFERENCE.fullmatch(name))


def permitted() -> list[str]:
    return os.environ.get(VARIABLE, "").replace(",", " ").split()


def is_permitted(reference: str) -> bool:
    return reference.partition(":")[0] in permitted()


def permit(names: Iterable[str], folder: str | os.PathLike[str] = ".") -> None:
    """For modules, or references into them, that the user wrote. They may be installed, or lie in `folder`."""
    modules = [name.partition(":")[0].removesuffix(".py") for name in names]
    for module in modules:
        if not re.fullmatch(_MODULE, module):
            raise ModelError(f"{module!r} is not a module's name. For the file my_code.py, write my_code")
    if modules:
        os.environ[VARIABLE] = ",".join(dict.fromkeys([*permitted(), *modules]))
        if (place := str(Path(folder).resolve())) not in sys.path:
            sys.path.append(place)


def load[Base](reference: str, base: type[Base]) -> type[Base]:
    module, _, name = reference.partition(":")
    if not is_permitted(reference):
        raise ModelError(
            f"This needs the code {reference}, and capmill imports only code that you name. "
            f"If you trust it, add --code {module}"
        )
    try:
        found = getattr(import_module(module), name, None)
    except (ImportError, SyntaxError) as error:
        raise ModelError(f"{reference} cannot be imported: {error}. Install it, or work in its folder") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ModelError(f"{module} has no subclass of {base.__name__} called {name}")
    if inspect.isabstract(found):
        raise ModelError(f"{reference} must define {', '.join(sorted(vars(found)['__abstractmethods__']))}")
    return found


def revision_of(own: type, pinned: str | None = None) -> str:
    """The class's `version` if it has one, or else the hash of its file, so that no edit leaves stale results."""
    if (version := getattr(own, "version", None)) is None:
        source = Path(inspect.getfile(own)).read_bytes()
        version = hashlib.sha256(source).hexdigest()[:16]
    if pinned not in (None, str(version)):
        raise ModelError(
            f"{own.__module__}:{own.__name__} has changed since it was used here. Put the earlier file back "
            f'or, if it gives the same results, give the class the attribute version = "{pinned}"'
        )
    return str(version)
