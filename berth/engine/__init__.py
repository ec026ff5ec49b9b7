"""The control loop, and the executor that makes a plan's writes, evictions included."""
