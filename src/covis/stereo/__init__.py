"""Dense correspondence: which pixels of this view appear in that one, and where?"""
