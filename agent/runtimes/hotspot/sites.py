"""Which noted site speaks for an instruction of compiled code.

The compilers note what is inlined only at calls and at polls for safepoints. The next site by
address may be in other code altogether, as loops are rotated and cold blocks are moved. So this
follows the code to the site that the thread would most likely come to next.
"""

from ...arch import isa
from ...arch.interface import Flow
from .code_cache import Blob, CodeCache

_MAX_BLOCKS = 32
_BLOCK_BYTES = 1024


def next_site(code: CodeCache, blob: Blob, address: int) -> int | None:
    """Each loop is gone round once, and no other branch is taken. None if it returns first."""
    looped: set[int] = set()
    for _ in range(_MAX_BLOCKS):
        if address not in blob.code:
            return None
        block = code.code(address, min(address + _BLOCK_BYTES, blob.code.stop))
        for each in isa.decode_bytes(block, address):
            flow, address = isa.flow(each), each.next_ip
            target = isa.target(each) or 0
            loops = flow is Flow.BRANCH and target <= each.ip and each.ip not in looped
            if flow is Flow.JUMP or loops:
                looped.add(each.ip)
                address = target
            elif flow is Flow.INVALID and len(block) == _BLOCK_BYTES:  # cut by the block's end
                address = each.ip
            elif flow not in (Flow.NEXT, Flow.CALL, Flow.BRANCH):
                return None
            if code.is_site(blob, address):
                return address
            if address != each.next_ip:
                break
    return None
