"""The 14 steps: joins B-Fabric to the supervisor.

`intake` has steps 1, 2, 4 and 5, `opening` 3 and 6 to 11, `delivery` 12 and 13, `closing` 14.
`desk` is the loop that takes every run through them.
"""
