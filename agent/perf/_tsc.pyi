def read_clocks() -> tuple[int, int]:
    """The TSC, and CLOCK_MONOTONIC at the same instant."""
