"""Ways for programs of other languages and frameworks to reach the tracer."""
