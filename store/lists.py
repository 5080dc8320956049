"""The keys under which a version has lists of recommendations."""

USER, ITEM, POPULAR = b"user/", b"item/", b"popular"  # the first two are followed by an ID
