"""`diff`: is a copy the same model as its original?"""
