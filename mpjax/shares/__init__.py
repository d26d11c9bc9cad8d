"""`mpjax bound`: at most what share of a population is like some known cases."""
