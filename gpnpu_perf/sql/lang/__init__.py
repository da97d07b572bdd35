"""SQL as text: its tokens, macros, modules, saved queries and mistakes."""

from typing import Literal

EngineName = Literal["duckdb", "trace_processor"]
