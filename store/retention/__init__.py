"""Which of a store's files may be deleted, and when."""
