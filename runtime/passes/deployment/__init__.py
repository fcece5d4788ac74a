"""What becomes of a result where it is deployed: lost fusions, and tools that trip on it."""
