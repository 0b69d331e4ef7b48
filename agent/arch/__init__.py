"""All that depends on the traced program's processor.

Other packages use two modules, which an architecture's package fills in: `abi` for registers and
numbers, and `isa` for machine code. Only `isa` loads a disassembler.
"""
