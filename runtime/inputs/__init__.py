"""Values for a model's inputs: made up, made to order, or read from files."""
