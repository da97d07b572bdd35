"""A search checks many rewrites against one kernel, so what is known of a kernel is kept."""

import weakref
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def once_per_kernel(analyse: F) -> F:
    """Keep each result for as long as its kernel lives. It must not refer to the kernel."""
    results: dict[Hashable, Any] = {}

    @wraps(analyse)
    def remembered(kernel: object, *options: Hashable) -> Any:
        key = (id(kernel), *options)
        if key not in results:
            results[key] = analyse(kernel, *options)
            weakref.finalize(kernel, results.pop, key, None)
        return results[key]

    return cast(F, remembered)
