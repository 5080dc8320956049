from .client import Client as Client
from .client import ReplyError as ReplyError
from .client import UnavailableError as UnavailableError
from .http.flask_app import create_app as create_app
from .options import ServerOptions as ServerOptions
from .reader import Reader as Reader
from .supervisor import serve as serve
