"""Forms that several pages use."""
