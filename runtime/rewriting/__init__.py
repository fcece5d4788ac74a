"""A graph that is open for patches, and the questions that rules ask about it."""
