"""Runs jobs in containers, through Apptainer."""
