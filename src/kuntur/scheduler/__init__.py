"""Internal: the asyncio shell round the core. It never touches a path that a user named."""
