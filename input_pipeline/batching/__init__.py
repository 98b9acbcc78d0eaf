"""Groups examples into batches, and lays each out as arrays of a few fixed shapes."""
