"""Operators, and newer forms of operators, written in simpler ones."""
