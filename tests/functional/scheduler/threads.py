"""Lets Nova 32 and 33 run whole in one process on threads, as their schedulers alone can."""

import contextlib
import threading

import fixtures
import futurist
from nova import utils
from nova.compute import provider_tree
from nova.tests.fixtures import notifications
from nova.tests.fixtures import nova as nova_fixtures
from oslo_db.sqlalchemy import enginefacade


class _SharedLock(threading.Semaphore):
    def __deepcopy__(self, memo):
        return self


class ThreadSafety(fixtures.Fixture):
    def _setUp(self):
        # Before Nova 32 there is only eventlet.
        if not getattr(utils, "concurrency_mode_threading", bool)():
            return
        # Nova 32's compute copies a lock with this tree, and live-migrates on green threads.
        if "__getstate__" not in vars(provider_tree.ProviderTree):
            locks = self.useFixture(fixtures.MockPatchObject(provider_tree, "lockutils")).mock
            locks.internal_lock.return_value = _SharedLock()
            pools = self.useFixture(fixtures.MockPatch("nova.compute.manager.futurist")).mock
            pools.GreenThreadPoolExecutor = futurist.ThreadPoolExecutor
        # This looks for the sender among greenlets.
        notifier, sender = notifications.FakeVersionedNotifier, "_get_sender_test_case_id"
        own_test = property(lambda notifier: lambda: notifier.test_case_id)
        self.useFixture(fixtures.MockPatchObject(notifier, sender, own_test))
        # Their test databases are in memory, where all threads share one connection.
        if not hasattr(nova_fixtures, "DatabaseWriteLock"):
            manager, turn = enginefacade._TransactionContextManager, threading.RLock()
            transaction = manager._transaction_scope

            @contextlib.contextmanager
            def in_turn(self, context):
                with turn, transaction(self, context) as session:
                    yield session

            name = f"{manager.__module__}.{manager.__name__}._transaction_scope"
            self.useFixture(fixtures.MonkeyPatch(name, in_turn))
