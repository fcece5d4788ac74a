"""Baselines of how models are optimized, and checks against them."""
