"""`rlvr compare`: variants and seeds as DVC experiments."""
