"""The optimizer: the matcher, the pass manager and one module for each family of rules."""
