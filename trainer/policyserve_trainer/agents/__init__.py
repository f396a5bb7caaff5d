"""The two algorithms, and the parts that they share."""
