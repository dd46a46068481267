"""An MCP server with its own authorization server, both on the official Python SDK. It signs in whoever asks.

Usage: oauth_upstream.py LOG

`POST /forget/access` ends every access token, and `POST /forget/all` every refresh token too. A refresh token works
once. Tokens live for an hour, or for a second with the scope `brief`.
"""

import json
import secrets
import socket
import sys
import time
from pathlib import Path
from urllib.parse import parse_qsl

import anyio
import uvicorn
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    OAuthAuthorizationServerProvider,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import AnyUrl
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

SCOPES = ["tools", "brief"]


def note(event: str, **details: object) -> None:
    with Path(sys.argv[1]).open("a") as log:
        log.write(json.dumps({"event": event, **details}) + "\n")


class Preregistered(OAuthClientInformationFull):
    def validate_redirect_uri(self, redirect_uri: AnyUrl | None) -> AnyUrl:
        """Any loopback port will do, as RFC 8252 requires."""
        if redirect_uri and redirect_uri.host == "127.0.0.1":
            return redirect_uri
        return super().validate_redirect_uri(redirect_uri)


class Provider(OAuthAuthorizationServerProvider[AuthorizationCode, RefreshToken, AccessToken]):
    def __init__(self, issuer: str) -> None:
        self.issuer = issuer
        known = Preregistered(
            client_id="known",
            client_secret="synthetic-client-secret",
            token_endpoint_auth_method="client_secret_basic",
            scope=" ".join(SCOPES),
        )
        self.clients: dict[str, OAuthClientInformationFull] = {"known": known}
        self.codes: dict[str, AuthorizationCode] = {}
        self.access: dict[str, AccessToken] = {}
        self.refresh: dict[str, RefreshToken] = {}

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        return self.clients.get(client_id)

    async def register_client(self, client_info: OAuthClientInformationFull) -> None:
        note("registered")
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client: OAuthClientInformationFull, params: AuthorizationParams) -> str:
        code = secrets.token_hex(20)
        fields = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, scopes=params.scopes or [], expires_at=time.time() + 300, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state, iss=self.issuer)

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: str
    ) -> AuthorizationCode | None:
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, authorization_code: AuthorizationCode
    ) -> OAuthToken:
        return self._issue(authorization_code)

    async def load_refresh_token(self, client: OAuthClientInformationFull, refresh_token: str) -> RefreshToken | None:
        return self.refresh.pop(refresh_token, None)

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, refresh_token: RefreshToken, scopes: list[str]
    ) -> OAuthToken:
        await anyio.sleep(0.3)  # long enough for refreshes that take no turns to overlap
        return self._issue(refresh_token)

    async def load_access_token(self, token: str) -> AccessToken | None:
        return self.access.get(token)

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        self.access.pop(token.token, None)
        self.refresh.pop(token.token, None)

    def _issue(self, grant: AuthorizationCode | RefreshToken) -> OAuthToken:
        access, refresh = secrets.token_hex(20), secrets.token_hex(20)
        fields = grant.model_dump(include={"client_id", "scopes", "resource"})
        lifetime = 1 if "brief" in grant.scopes else 3600
        self.access[access] = AccessToken(token=access, expires_at=int(time.time()) + lifetime + 1, **fields)
        self.refresh[refresh] = RefreshToken(token=refresh, **fields)
        note("issued", tokens=[access, refresh])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=lifetime)


def build(address: str) -> ASGIApp:
    provider = Provider(address)
    registration = ClientRegistrationOptions(enabled=True, valid_scopes=SCOPES, default_scopes=["tools"])
    settings = AuthSettings(
        issuer_url=address,  # type: ignore[arg-type]
        resource_server_url=f"{address}/mcp",  # type: ignore[arg-type]
        client_registration_options=registration,
        required_scopes=["tools"],
        validate_token_resource=True,
    )
    server = MCPServer("protected", auth_server_provider=provider, auth=settings, log_level="WARNING")

    @server.tool()
    async def echo(tag: str) -> str:
        """Returns its tag."""
        note("called", tag=tag)
        return tag

    @server.custom_route("/forget/{what}", ["POST"])  # type: ignore[untyped-decorator]
    async def forget(request: Request) -> Response:
        provider.access.clear()
        if request.path_params["what"] == "all":
            provider.refresh.clear()
        return Response()

    app = server.streamable_http_app()

    async def noting_token_requests(scope: Scope, receive: Receive, send: Send) -> None:
        body = bytearray()

        async def overhear() -> Message:
            message = await receive()
            if message["type"] == "http.request":
                body.extend(message.get("body", b""))
                if not message.get("more_body"):
                    note("token-request", form=dict(parse_qsl(body.decode())))
            return message

        await app(scope, overhear if scope.get("path") == "/token" else receive, send)

    return noting_token_requests


def main() -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(build(address), log_level="warning", timeout_graceful_shutdown=1)
        print(f"listening on {address}", flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
