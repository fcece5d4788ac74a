"""Other optimizers as stages."""
