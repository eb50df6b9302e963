"""What the whole models of `models.py` are made of, and how they are saved and judged."""
