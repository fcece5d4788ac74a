"""Files to pass on: HTML reports, summaries for CI, and notebook output."""
