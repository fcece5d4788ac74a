"""Charts and exports of latency, profiles and tensors."""
