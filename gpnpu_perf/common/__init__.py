"""What every layer needs: errors, notices, files and quantities."""

import time

#: Every layer imports this one, so code that was changed later may not be the code that runs.
IMPORTED_NS = time.time_ns()
