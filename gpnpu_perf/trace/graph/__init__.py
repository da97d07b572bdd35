"""Operations and typed edges: who waits for whom, on any chip.

`model` is the graph, with its replay, critical path and slack. `in_order` holds the rules of a core
that issues work to queues, and who is to blame while it waits. `gpnpu` applies them to a trace.
"""

from gpnpu_perf.trace.graph.model import NONE, EdgeKind, Edges, Graph

__all__ = ["NONE", "EdgeKind", "Edges", "Graph"]
