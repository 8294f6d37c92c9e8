"""Benchmarks, run by `tools/bench NAME`. docs/benchmarks.md has their figures."""
