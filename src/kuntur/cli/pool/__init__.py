"""The commands that start, stop and look after pools."""
