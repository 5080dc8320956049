"""The two ways in: a Flask app for any WSGI server, and a fast path within uvicorn."""
