"""What a version says of itself: its manifest, and its report in words."""
