"""The interactive explorer: its script, and the API that the script calls."""
