"""How compiled code meets its caller: arguments, failures, interrupts and calls back."""
