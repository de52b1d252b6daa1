"""Facts about ops, integers, sizes, flow and memory. Every pass asks here."""
