"""Latency, its statistics, and profiles."""
