"""Speed and memory benchmarks against peer libraries. docs/performance.md describes the method."""
