"""`recommend`: item-item neighbours, and each user's best unseen items."""
