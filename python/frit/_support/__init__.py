"""What knows nothing of tracing: arrays, dtypes, devices, nested arguments and locks."""
