"""What the command line needs to know of the sandbox without loading it."""

KUBERNETES = "1.34.3"
NODES = 3
