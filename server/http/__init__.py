"""HTTP: routes and replies, the fast path, the Flask app and the status page."""
