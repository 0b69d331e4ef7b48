def find_branches(code: memoryview, target: int, limit: int, /) -> list[int]:
    """The offsets of up to `limit` bytes that would be a direct call or jump to offset `target`.

    They may lie inside other instructions: only decoding their functions can tell.
    """
