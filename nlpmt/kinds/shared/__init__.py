"""What several kinds use. Nothing here registers a kind."""
