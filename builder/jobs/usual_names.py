"""What columns are usually called. Case, spaces and punctuation don't matter.

Each string is one group. The first group that a file has a name from decides, and two names from
one group are an ambiguity for the user to settle.
"""

USER = (
    "user_id user uid customer_id customer visitor_id visitor client_id member_id account_id "
    "shopper_id buyer_id reviewer_id",
    "username anonymous_id user_pseudo_id distinct_id device_id cookie_id",
    "session_id session user_session",
    "client ip remote_addr",
)
ITEM = (
    "item_id iid product_id stock_code sku sku_id article_id aid asin movie_id book_id isbn "
    "track_id song_id video_id content_id game_id business_id",
    "item product article movie book track song video",
    "path",
    "url page",
)
TIME = (
    "timestamp ts event_time event_timestamp datetime invoice_date order_date occurred_at "
    "unix_time epoch",
    "created_at event_date purchase_date transaction_date t_dat date day dt",
    "time",
)
EVENT = ("event event_type event_name action behavior behavior_type interaction_type", "type")
QUANTITY = ("quantity qty",)
