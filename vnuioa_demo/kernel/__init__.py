"""The simulated kernel: its CPU scheduler and its memory.

Threads leave a full node at once, and sometimes wander to a less busy one. With balancing on, they
tend to return to their pages, and pages slowly follow threads that stay away. A thread always finds
an idle core if its cpuset has one, and starts in any cache of its node. Free guests never wait for
brief bursts, and delay a confined one only for 1% of the time in which they share its CPU. The size
and bandwidth of caches, and vhost threads, are not modelled.

The rates are set so that a free guest stays with its memory no better than in
tests/lab/test_drift.py. The lab's two-CPU nodes fill easily, so on real hosts these rates probably
overstate both the wandering and the gain from leases.
"""
