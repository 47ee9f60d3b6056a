"""What training leaves behind: settings, a run's folder, checkpoints, logs, exports, sweep state and promotion."""
