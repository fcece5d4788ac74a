"""The immutable model, its wiring, and its conversion to and from protobuf messages."""
