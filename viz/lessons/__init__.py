"""The lessons of the Learn page, run through the real optimizer."""
