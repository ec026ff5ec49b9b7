"""How is room held, and whose is it?"""
