"""Sessions and providers. Start at session.py; runs.py and probing.py look inside a run."""
