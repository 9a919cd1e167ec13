"""Internal: the only part that touches users' files on the submit side. It may be killed at any moment."""
