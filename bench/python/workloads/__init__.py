"""Each module is a workload with a `run(options, report)`, unless its name starts with `_`."""
