"""The part of the checker that runs inside a side.

It is copied to a scratch folder and started with that side's interpreter, so it uses only the
standard library, imports its own files by relative name, and runs on Python 3.8 and later.
"""
