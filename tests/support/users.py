from flask_mcp import User


def load_user(token):
    """`token-of-ann` is ann. `token-of-ann@acme+a+b` is acme's ann, with the scopes a and b."""
    if not token.startswith("token-of-"):
        return None
    identity, *scopes = token.removeprefix("token-of-").split("+")
    name, _, tenant = identity.partition("@")
    return User(name, tenant or None, scopes)
