"""From files as people save them to frames, with every row accounted for."""
