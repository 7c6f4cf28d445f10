"""A fault harness on real brokers and Redis. `soak.py` runs it; `test_faults.py` has the short versions."""
