"""Do two views show one rigid scene, and where not?"""
