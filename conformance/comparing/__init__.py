"""`compare`: a kernel against its author's own reference, with a declaration made from one example."""
