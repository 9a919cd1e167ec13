"""HTCondor's own ClassAd library, with the functions that only `htcondor2` registers."""

import os
from unittest.mock import patch

with patch.dict(os.environ, CONDOR_CONFIG="ONLY_ENV"):
    import classad2
    import htcondor2

__all__ = ["classad2", "htcondor2"]
