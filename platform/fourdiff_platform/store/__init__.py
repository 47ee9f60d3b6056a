"""The pair store, its caches, the sample order and the stream that feeds training."""
