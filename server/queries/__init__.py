"""Plain functions of a snapshot and typed arguments. They know no protocol."""
