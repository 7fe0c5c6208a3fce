"""Speed and memory, measured by `make bench`. Nothing here is a test."""
