"""The passes of level extended, which fuse nodes."""
