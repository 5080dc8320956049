"""How a server and its stores are doing."""
