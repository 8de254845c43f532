"""Drive two sides: inspect them, profile them and time them. harness.py is the way in."""
