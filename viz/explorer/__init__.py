"""The interactive explorer: its script, and the answers to what the script asks."""
