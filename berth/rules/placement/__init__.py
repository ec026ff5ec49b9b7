"""Does this pod fit there?"""
