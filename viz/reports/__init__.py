"""HTML reports, summaries for CI, and notebook output."""
