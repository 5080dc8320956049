"""One table file: its layout, its writer and its reader. `docs/format.md` is the specification."""
