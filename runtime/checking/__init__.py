"""Whether two models compute the same thing, and where they part ways."""
