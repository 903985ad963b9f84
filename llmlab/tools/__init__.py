"""Tools and JSON schemas: their wire forms, and checking what a model made of them."""
