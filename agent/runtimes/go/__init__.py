"""Go: its function table, generics, scheduler and stacks."""
