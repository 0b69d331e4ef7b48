"""How a sample's stack is found: `--callgraph-mode`."""

import re

from ..model.snapshot import CallgraphMode
from .choice import parse_choice

# magic-trace's S-expressions, as their words.
_OTHER_SPELLINGS = {
    "frame_pointers": CallgraphMode.FP,
    "last_branch_record": CallgraphMode.LBR,
    "last_branch_record stitched true": CallgraphMode.LBR,
    "last_branch_record stitched false": CallgraphMode.LBR_NO_STITCH,
    "lbr_no_stitch": CallgraphMode.LBR_NO_STITCH,
}


def parse_callgraph_mode(text: str) -> CallgraphMode:
    words = " ".join(re.findall(r"[^()\s]+", text.lower().replace("-", "_")))
    return _OTHER_SPELLINGS.get(words) or CallgraphMode(
        parse_choice(text, list(CallgraphMode), "a callgraph mode")
    )
