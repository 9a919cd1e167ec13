"""ClassAds: HTCondor's expression language."""
