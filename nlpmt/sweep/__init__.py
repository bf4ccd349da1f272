"""Makes many runs of one config: `spec` reads the block, `cells` and `runs` plan them, `scheduler` runs them."""
