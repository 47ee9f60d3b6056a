"""From a store to batches: the order of pairs, reading, decoding, the training stream and `PairDataset`."""
