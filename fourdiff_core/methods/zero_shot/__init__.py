"""`zero-shot`, which needs no training: pretrained metric depth, and the prior of `plus` with its holes filled."""
