"""What would a drain break?"""
