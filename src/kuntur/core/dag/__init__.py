"""The decisions of a DAG's runner."""
