"""The Python API. Users reach it through the names that `kuntur` exports."""
