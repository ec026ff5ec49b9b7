"""What will this pod's controller do? Start with `kinds`."""
