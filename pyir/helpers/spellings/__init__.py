"""rocke's names for what other builder calls express. `catalog` has them all, and is imported at the first use."""
