"""Many traces, grouped by what made them slow."""
