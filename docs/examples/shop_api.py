"""A stand-in for the API that shop.py calls. Every order cost $50, and a refund is only printed."""

from aiohttp import web


async def order(request: web.Request) -> web.Response:
    return web.json_response({"order": int(request.match_info["order"]), "dollars": 50, "status": "delivered"})


async def refund(request: web.Request) -> web.Response:
    asked = await request.json()
    print(f"{request.match_info['shop']} refunds ${asked['dollars']} of order {asked['order']}.", flush=True)
    return web.json_response({"refunded": asked["dollars"]})


app = web.Application()
app.add_routes([web.get(r"/{shop}/orders/{order:\d+}", order), web.post("/{shop}/refunds", refund)])

if __name__ == "__main__":
    web.run_app(app, host="127.0.0.1", port=9000)
