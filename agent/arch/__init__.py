"""All that depends on the processor."""
