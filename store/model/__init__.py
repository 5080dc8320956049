"""Lists of recommendations: those that are stored, and the model that scores any other."""
