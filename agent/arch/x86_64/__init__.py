"""x86-64: instructions, registers and system calls."""
