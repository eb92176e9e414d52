"""Speed against peers: `pytest benchmarks --benchmark-only`. `harness` says how to add one."""
