"""How many spare places does this workload need, and how are they kept?"""
