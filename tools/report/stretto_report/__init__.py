"""The modules of stretto-report.

Each rank is an agent, which runs commands. Rank 0 also coordinates them: it starts a new
ucc_perftest on the ranks of each step, so that a step that hangs or crashes takes no other with it.
"""
