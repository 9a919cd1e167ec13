"""What Linux and Windows do differently for clients and workers alike. `posix.py` describes each name."""

import sys

if sys.platform == "win32":
    from kuntur.system.windows.files import *  # noqa: F403
    from kuntur.system.windows.host import *  # noqa: F403
    from kuntur.system.windows.links import *  # noqa: F403
else:
    from kuntur.system.posix import *  # noqa: F403
