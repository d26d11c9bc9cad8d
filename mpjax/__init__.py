"""The Maximum Probability framework in JAX."""
