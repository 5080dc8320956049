"""The kinds of list. The routes, their description, the page and `Reader` all come from here."""

from typing import Literal, NamedTuple

from . import queries

_CLICKS = "One of today's clicks; may repeat, oldest first"
_CART = "An item of the cart; may repeat"


class Kind(NamedTuple):
    route: str
    subject: Literal["user", "item"] | None  # whose ID follows the route
    query: queries.Query
    summary: str
    items: str | None = None  # what the argument `item` is, if it takes one
    title: str | None = None  # on the page, if it is a choice there

    @property
    def label(self) -> str:
        """In the metrics."""
        return "basket" if self is KINDS["basket"] else self.route


KINDS = {
    "user": Kind(
        "recommendations",
        "user",
        queries.for_user,
        "A user's list. An unknown user gets the popular items",
        items=_CLICKS,
        title="For a user",
    ),
    "basket": Kind(
        "recommendations",
        None,
        queries.for_basket,
        "A list for a visitor who is known only by today's clicks",
        items=_CLICKS,
    ),
    "similar": Kind(
        "similar",
        "item",
        queries.similar,
        "An item's neighbours. An unknown item gets the popular items",
        title="Similar to an item",
    ),
    "together": Kind(
        "together",
        "item",
        queries.together,
        "What is bought in the same order as an item",
        items=_CART,
        title="Bought together",
    ),
    "cart": Kind("together", None, queries.together, "The same for a cart", items=_CART),
    "again": Kind(
        "again",
        "user",
        queries.again,
        "What a user is likely to buy again. It is never padded",
        title="Buy again",
    ),
    "popular": Kind("popular", None, queries.popular, "What is popular now", title="Popular"),
}
BY_ROUTE = {(kind.route, kind.subject is not None): kind for kind in KINDS.values()}
