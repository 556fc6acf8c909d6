"""How far a correct kernel may be from the reference, and whether a result is."""
