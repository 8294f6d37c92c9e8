"""Of warnings, tests show only those that our own code causes. Logs show only when asked for."""

import contextlib
import logging
import sys
import unittest
import warnings

warnings.simplefilter("ignore")
warnings.filterwarnings("default", module=r"vnuioa_|tests\.|benchmarks\.")
logging.getLogger().addHandler(logging.NullHandler())

if sys.version_info < (3, 11):

    def _enter_context(test, manager):
        stack = contextlib.ExitStack()
        test.addCleanup(stack.close)
        return stack.enter_context(manager)

    unittest.TestCase.enterContext = _enter_context
