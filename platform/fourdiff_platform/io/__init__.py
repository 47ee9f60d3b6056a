"""Files on disk or S3, where things live, who may write them, and the terminal."""
