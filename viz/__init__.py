"""Pictures, tables and charts of models, steps and runs."""
