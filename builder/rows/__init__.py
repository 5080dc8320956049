"""What every part of the builder does with rows: sizes, batches, values and counts."""
