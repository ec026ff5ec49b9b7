"""What is this drain's next step?"""
