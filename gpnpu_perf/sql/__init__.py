"""Two engines and the catalog of saved queries.

Its names load when they are first used, so a command that runs no SQL does not import pyarrow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gpnpu_perf.sql.lang import EngineName

if TYPE_CHECKING:
    from gpnpu_perf.sql.lang.catalog import Query, saved_queries
    from gpnpu_perf.sql.result import Result
    from gpnpu_perf.sql.session import Session

__all__ = ["EngineName", "Query", "Result", "Session", "saved_queries"]
_MODULES = {
    "Query": "lang.catalog",
    "saved_queries": "lang.catalog",
    "Result": "result",
    "Session": "session",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
