"""What will this pod's controller do?"""
