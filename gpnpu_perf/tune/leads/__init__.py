"""Reading the critical path for waits that a rewrite could shorten."""

from gpnpu_perf.tune.leads.crowding import full_queues, inversions
from gpnpu_perf.tune.leads.exposure import exposed_reads, exposed_repeats, exposed_tails
from gpnpu_perf.tune.leads.late_loads import late_loads
from gpnpu_perf.tune.leads.lead import Call, Change, Lead
from gpnpu_perf.tune.leads.waste import instruction_holes, padding
from gpnpu_perf.tune.leads.whole_copies import whole_copies
from gpnpu_perf.tune.situation import Situation

__all__ = ["Call", "Change", "Lead", "leads_in"]

# Of leads that promise the same, the earlier is tried first.
_FINDERS = (
    full_queues,
    inversions,
    late_loads,
    exposed_reads,
    exposed_repeats,
    whole_copies,
    exposed_tails,
    instruction_holes,
    padding,
)


def leads_in(now: Situation) -> list[Lead]:
    return [lead for find in _FINDERS for lead in find(now)]
