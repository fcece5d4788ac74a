"""The passes of level basic, which only remove work."""
