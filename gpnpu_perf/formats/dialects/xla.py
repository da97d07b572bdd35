def recognises(timeline):
    return False


def assign(timeline, options):
    return timeline
