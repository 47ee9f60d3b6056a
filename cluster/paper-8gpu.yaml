# What a bare `python jobs/train.py` does on one node of 8 GPUs, through FOURDIFF_CONFIG.
preset: paper
data: egoexo4d # FOURDIFF_HOME/data/egoexo4d; an s3:// URI works too
workers: 8 # the batch is still 128 pairs, so each takes 16
