"""Claiming jobs, giving each a process, and storing what it yields."""
