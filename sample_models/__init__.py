"""Small models that ship with passlens."""
