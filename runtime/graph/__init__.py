"""The immutable model, patches, reading and writing, shapes and structural comparison."""
