import logging

# Importing this chooses Nova's concurrency backend, which must happen before all else.
import nova.tests.functional

# isort: split
# In Nova 32, only this does.
import nova.test  # noqa: F401

# It tells of each pool that a test's clean-up ends, after Nova's own capture of logs has ended.
logging.getLogger("nova.thread_pool_factory").setLevel(logging.WARNING)
