"""The state that learned methods have in files of format 1. Such files go on issuing what they did.

Nothing here is fitted any more: see `methods.auto`.
"""
