"""Search on the CPU: a backend, the planner that chooses its engine, and the engines."""
