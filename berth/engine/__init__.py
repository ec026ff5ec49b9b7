"""What runs any rule: the loop, and the executor that makes a plan's writes. Pods are evicted here."""
