"""The cost model. For each algorithm: the schedules that apply to a layer, and their estimated cycles on one core."""
