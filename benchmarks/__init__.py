"""Measures Spanreel through the interfaces that users call. See docs/performance.md."""
