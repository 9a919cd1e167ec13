"""How a porter finds out which files a job is writing."""

import sys

if sys.platform == "win32":
    from kuntur.worker.porter.windows import Writer, Writers
else:
    from kuntur.worker.porter.writers import Writer, Writers

__all__ = ["Writer", "Writers"]
