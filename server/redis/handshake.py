"""The commands with which clients connect and look around. None of them reads a key."""

from collections.abc import Callable
from itertools import count

from ..worker.state import Worker
from .reads import READS, Kind
from .replies import OK, Refusal, encoded, shown

type Command = list[bytes]

_SPEAKS_AS = "7.0.0"  # clients choose their handshake by this
_numbers = count(1)
NO_AUTH = "NOAUTH Authentication required."

# Redis's own commands that change data. The list is only there to give the right error.
WRITES = frozenset(
    b"""APPEND BITFIELD BITOP BLMOVE BLMPOP BLPOP BRPOP BRPOPLPUSH BZMPOP BZPOPMAX BZPOPMIN COPY
    DECR DECRBY DEL DELEX EXPIRE EXPIREAT FLUSHALL FLUSHDB GEOADD GEOSEARCHSTORE GETDEL GETEX GETSET
    HDEL HEXPIRE HEXPIREAT HGETDEL HGETEX HINCRBY HINCRBYFLOAT HMSET HPERSIST HPEXPIRE HPEXPIREAT
    HSET HSETEX HSETNX INCR INCRBY INCRBYFLOAT LINSERT LMOVE LMPOP LPOP LPUSH LPUSHX LREM LSET LTRIM
    MIGRATE MOVE MSET MSETEX MSETNX PERSIST PEXPIRE PEXPIREAT PFADD PFMERGE PSETEX RENAME RENAMENX
    RESTORE RPOP RPOPLPUSH RPUSH RPUSHX SADD SDIFFSTORE SET SETBIT SETEX SETNX SETRANGE SINTERSTORE
    SMOVE SPOP SREM SUNIONSTORE SWAPDB UNLINK XACK XADD XAUTOCLAIM XCLAIM XDEL XGROUP XREADGROUP
    XSETID XTRIM ZADD ZDIFFSTORE ZINCRBY ZINTERSTORE ZMPOP ZPOPMAX ZPOPMIN ZRANGESTORE ZREM
    ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE ZUNIONSTORE""".split()
)


class Peer:
    """What a client has said of itself."""

    def __init__(self, worker: Worker) -> None:
        self.worker, self.number = worker, next(_numbers)
        self.caller = None if worker.options.needs_token else worker.callers.anyone
        self.protocol = 2
        self.name: bytes | None = None
        self.has_quit = False


def auth(peer: Peer, words: Command) -> bytes:
    """The token is the password, under any user name."""
    if len(words) > 3:
        raise Refusal("ERR syntax error")
    if not (caller := peer.worker.callers.of(words[-1])):
        raise Refusal("WRONGPASS invalid username-password pair or user is disabled.")
    peer.caller = caller
    return OK


def hello(peer: Peer, words: Command) -> bytes:
    protocol, rest, name = words[1] if words[1:] else b"%d" % peer.protocol, words[2:], peer.name
    if protocol not in (b"2", b"3"):
        raise Refusal("NOPROTO unsupported protocol version")
    while rest:
        if rest[0].upper() == b"AUTH" and len(rest) >= 3:
            auth(peer, rest[:3])
            rest = rest[3:]
        elif rest[0].upper() == b"SETNAME" and len(rest) >= 2:
            name, rest = rest[1][:200], rest[2:]
        else:
            raise Refusal(f"ERR Syntax error in HELLO option {shown(rest[0])}")
    if not peer.caller:
        raise Refusal(NO_AUTH)
    peer.protocol, peer.name = int(protocol), name
    facts = {"server": "redis", "version": _SPEAKS_AS, "proto": peer.protocol, "id": peer.number}
    return encoded(facts | {"mode": "standalone", "role": "master", "modules": []}, peer.protocol)


def ping(peer: Peer, words: Command) -> bytes:
    if len(words) > 2:
        raise wrong_arity(words)
    if why_not := peer.worker.why_not_ready():
        return Refusal(f"LOADING {why_not}").encode()
    return echo(peer, words) if words[1:] else b"+PONG\r\n"


def echo(peer: Peer, words: Command) -> bytes:
    return encoded(words[1], peer.protocol)


def select(peer: Peer, words: Command) -> bytes:
    if words[1] != b"0":
        raise Refusal("ERR DB index is out of range")
    return OK


def client(peer: Peer, words: Command) -> bytes:
    match [words[1].upper(), *words[2:]]:
        case [b"SETNAME", name]:
            peer.name = name[:200] or None
            return OK
        case [b"SETINFO", _, _] | [b"NO-EVICT" | b"NO-TOUCH", _]:
            return OK
        case [b"GETNAME"]:
            return encoded(peer.name, peer.protocol)
        case [b"ID"]:
            return encoded(peer.number, peer.protocol)
    # TRACKING among them: a client that cached values would never hear of a swap.
    raise Refusal(f"ERR unknown subcommand {shown(words[1])}: nightkv does not have it")


def command(peer: Peer, words: Command) -> bytes:
    known = {}
    for name, kind in KINDS.items():
        places = [1, kind.last_key, 1] if kind.last_key else [0, 0, 0]
        known[name] = [name.lower(), kind.arity, ["readonly"], *places, [], [], [], []]
    match [word.upper() for word in words[1:]]:
        case [] | [b"INFO"]:
            return encoded(list(known.values()), peer.protocol)
        case [b"INFO", *names]:
            return encoded(list(map(known.get, names)), peer.protocol)
        case [b"COUNT"]:
            return encoded(len(known), peer.protocol)
        case [b"DOCS", *_]:
            return encoded({}, peer.protocol)
    raise Refusal(f"ERR unknown subcommand {shown(words[1])}: nightkv does not have it")


def info(peer: Peer, words: Command) -> bytes:
    assert peer.caller
    stores, only = peer.caller.stores_in(peer.worker.view), peer.worker.options.redis_store
    live = {name: store.live for name, store in stores.items() if store.live}
    keys = sum(snapshot.manifest.keys for name, snapshot in live.items() if only in (None, name))
    sections = {
        "Server": [f"redis_version:{_SPEAKS_AS}", "server_name:nightkv", "redis_mode:standalone"],
        "Persistence": [f"loading:{1 if peer.worker.why_not_ready() else 0}"],
        "Replication": ["role:master", "connected_slaves:0"],
        "Cluster": ["cluster_enabled:0"],
        "Keyspace": [f"db0:keys={keys},expires=0,avg_ttl=0"],
        "Stores": [
            f"store_{name}:version={s.version},release={stores[name].release},keys={s.manifest.keys}"
            for name, s in live.items()
        ],
    }
    wanted = {word.lower() for word in words[1:] or [b"all"]}
    texts = (
        "".join(f"{line}\r\n" for line in (f"# {title}", *lines))
        for title, lines in sections.items()
        if wanted & {title.lower().encode(), b"all", b"default", b"everything"}
    )
    return encoded("\r\n".join(texts), peer.protocol)


def quit_(peer: Peer, words: Command) -> bytes:
    peer.has_quit = True
    return OK


def wrong_arity(words: Command) -> Refusal:
    return Refusal(f"ERR wrong number of arguments for {shown(words[0].lower())} command")


HANDSHAKE: dict[bytes, tuple[int, Callable[[Peer, Command], bytes]]] = {
    b"AUTH": (-2, auth),
    b"HELLO": (-1, hello),
    b"PING": (-1, ping),
    b"ECHO": (2, echo),
    b"SELECT": (2, select),
    b"CLIENT": (-2, client),
    b"COMMAND": (-1, command),
    b"INFO": (-1, info),
    b"READONLY": (1, lambda peer, words: OK),
    b"QUIT": (-1, quit_),
}
KINDS = READS | {name: Kind(arity) for name, (arity, _) in HANDSHAKE.items()}
