"""Kuntur, a batch system that runs HTCondor's jobs unchanged.

The public Python surface is `kuntur.__version__` and the names in `kuntur.classad.__all__`.
Every other module is internal and may change in any release.
"""

__version__ = "0.1.0"
