"""The first stages, which leave one function of few kinds of ops, or refuse it."""
