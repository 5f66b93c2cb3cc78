"""Settings, run folders, logs and pictures: all input and output."""
