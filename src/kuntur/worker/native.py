"""What a worker does differently on Linux and on Windows. `posix.py` describes each name.

The keeper and the porter must load less than this, and choose in `keeper/main.py` and `porter/native.py`.
"""

import sys

if sys.platform == "win32":
    from kuntur.worker.windows.host import *  # noqa: F403
    from kuntur.worker.windows.runs import *  # noqa: F403
    from kuntur.worker.windows.senses import *  # noqa: F403
else:
    from kuntur.worker.posix import *  # noqa: F403
