"""What columns are usually called. Case, spaces and punctuation don't matter.

Each string is one group. The first group decides that has a name whose content fits, and two such
names in one group are an ambiguity for the user to settle. The weak names often mean something
else, so they count only if their content fits.
"""

USER = (
    "user_id user uid customer_id customer visitor_id visitor client_id member_id account_id "
    "shopper_id buyer_id reviewer_id",
    "username",
    "id_user id_customer id_client id_member",
)
WEAK_USER = (
    "anonymous_id user_pseudo_id distinct_id domain_userid cookie_id",
    "device_id amplitude_id network_userid",
    "session_id session user_session",
    "client ip remote_addr",
)
ITEM = (
    "item_id iid product_id stock_code sku sku_id article_id aid asin movie_id book_id isbn "
    "track_id song_id video_id content_id game_id business_id lineitem_sku ti_sku",
    "item product article movie book track song video parent_asin",
    "id_item id_product id_article",
)
WEAK_ITEM = ("path", "url page")
TIME = (
    "timestamp ts event_time event_timestamp datetime invoice_date order_date occurred_at "
    "event_at unix_time epoch derived_tstamp unix_review_time time_local time_iso8601",
    "created_at event_date purchase_date transaction_date t_dat date_created collector_tstamp",
    "date_add date_added date_purchased",
)
WEAK_TIME = ("date day dt", "time")
EVENT = (
    "event event_type event_name behavior behavior_type interaction_type feedback_type se_action",
)
WEAK_EVENT = ("action", "type")
QUANTITY = (
    "quantity qty lineitem_quantity product_qty qty_ordered ti_quantity",
    "product_quantity",
)
# An export often has several of these, so each is a group of its own.
ORDER: tuple[str, ...] = (
    "order_id",
    "order_number",
    "order_no",
    "invoice_no",
    "invoice_id",
    "invoice",
    "basket_id",
)
ORDER += ("transaction_id", "receipt_id", "ti_orderid", "id_order")
RATING = ("rating", "stars", "star_rating")
