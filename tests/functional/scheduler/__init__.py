# Importing this chooses Nova's concurrency backend, which must happen before all else.
import nova.tests.functional  # noqa: F401
