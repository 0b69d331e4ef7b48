"""The call events that lead from one sampled stack to the next."""

def between(
    old: tuple[int, ...], new: tuple[int, ...], numbers: dict[int, int], time: int, /
) -> tuple[int, bytes]:
    """The depth that the stacks share, and the events, all estimated and at `time`.

    The events name a frame by its value in `numbers`, to which a new one is added.
    """
