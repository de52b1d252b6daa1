"""Raising nests of scalar loops to linalg."""
