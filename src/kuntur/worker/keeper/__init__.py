"""The keeper: small, single-threaded, with no network. Imports little, since it forks for every job."""
