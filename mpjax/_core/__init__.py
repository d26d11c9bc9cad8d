"""Private helpers of the mathematics: argument checks, and arithmetic on log-probabilities."""
