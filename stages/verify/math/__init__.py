"""Finding the final answer of a math response, and comparing it with the gold."""
