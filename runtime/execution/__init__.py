"""Running models on any provider. Start at session.py; runs.py and probing.py look inside a run.

Below are the NumPy provider (builtin), input values (inputs), verification and comparison
(checking), and latency and profiles (timing).
"""
