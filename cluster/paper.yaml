# What a bare `python jobs/train.py` does on the clusters of 32 GPUs, through FOURDIFF_CONFIG.
preset: paper
data: egoexo4d # FOURDIFF_HOME/data/egoexo4d; an s3:// URI works too
workers: 32
