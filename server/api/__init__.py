"""What the server answers, whichever door a request came through."""
