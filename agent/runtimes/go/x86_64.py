"""Go's own use of x86-64's registers, by their DWARF numbers."""

ARGUMENTS = (0, 3, 2, 5, 4, 8, 9, 10, 11)  # and results
STACK_CHECK_REGISTERS = (7, 12)  # the stack pointer, or for a large frame a copy less its size
