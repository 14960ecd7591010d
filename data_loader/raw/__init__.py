"""Files as people have them → aligned frames → a store. `align` is the method; the rest finds, reads and writes."""
