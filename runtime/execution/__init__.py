"""Running models: plans, sessions, providers, input generation, timing and verification."""
