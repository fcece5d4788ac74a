"""The pages of the app. Each has a `show` function."""
