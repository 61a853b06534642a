"""What needs no trace: arrays, dtypes, devices, programs, nested arguments and locks."""
