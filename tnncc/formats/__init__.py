"""Readers and writers. Each format's quirks stay in its own modules, and the IR knows none of them."""
