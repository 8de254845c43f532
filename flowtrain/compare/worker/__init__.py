"""The measuring side of `compare`, which runs inside each revision's process.

The running flowtrain copies this folder and loads it under another name, so that one instrument
measures both revisions. Here `flowtrain` is therefore the revision under test, and the files of
this folder import each other relatively.
"""
