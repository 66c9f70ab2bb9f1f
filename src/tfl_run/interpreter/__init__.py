"""Running a model: `program` owns the kernels, `planner` prepares them, `executor` calls them."""
