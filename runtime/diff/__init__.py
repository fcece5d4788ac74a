"""The structural difference between any two models."""
