from flask import Blueprint

from shop import store

blueprint = Blueprint("catalogue", __name__)


@blueprint.get("/products")
def products() -> list[dict]:
    return [row._asdict() for row in store.query("SELECT sku, name, price FROM products")]
