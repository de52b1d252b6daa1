"""Four of the evals once more, as plain loops that follow the statement of each problem."""
