"""Speed and accuracy benchmarks. They are not distributed with the package."""
