"""What is this job's next step?"""
